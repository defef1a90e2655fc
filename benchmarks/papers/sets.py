"""The papers' public tables, and their published figures."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

_ULB_LEGITIMATE = 10_000  # On all of them, the 160 random forests would take half a day.


def _path(name: str) -> Path:
    return Path(os.environ["STREAMFRAUD_DATA"], name)


def published() -> pd.DataFrame:
    return pd.read_csv(_path("papers/index.csv"), index_col="name").fillna({"nominal_columns": ""})


def load(name: str) -> tuple[pd.DataFrame, np.ndarray]:
    if name == "ulb":
        rows = pd.read_parquet(_path("ulb.parquet")).drop(columns="Time")
        legitimate = rows[rows["Class"] == 0].sample(_ULB_LEGITIMATE, random_state=0)
        rows = pd.concat([legitimate, rows[rows["Class"] == 1]])
    else:
        nominal = filter(None, published().loc[name, "nominal_columns"].split(";"))
        rows = pd.read_csv(_path(f"papers/{name}.csv.gz"), dtype=dict.fromkeys(nominal, "category"))
    return rows.iloc[:, :-1], rows.iloc[:, -1].to_numpy()
