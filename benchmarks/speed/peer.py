"""What a user would otherwise write: FastAPI and LightGBM, with no state and no durability."""

import sys

import lightgbm
import numpy as np
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

app, booster = FastAPI(), lightgbm.Booster(model_file=sys.argv[1])


class Payment(BaseModel):
    id: str
    features: list[float | None]


@app.post("/v1/decisions")
async def decide(payment: Payment) -> dict[str, str | float]:
    """On the event loop, which is quicker here than FastAPI's pool of threads."""
    score = float(booster.predict(np.array([payment.features], float), num_threads=1)[0])
    return {"id": payment.id, "score": score, "action": "review" if score > 0.5 else "approve"}


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), access_log=False, log_level="info")
