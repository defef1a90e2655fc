"""The shapes of answers, and what FastAPI cannot know for the description."""

from datetime import datetime
from importlib.metadata import version
from typing import Literal

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel, Field, create_model

from streamfraud.config import Settings
from streamfraud.domain.actions import ACTIONS
from streamfraud.intake.rule_compiler import LIST_NAME
from streamfraud_connectors.http.bodies import Json, request_bodies

_LOSS_BITS = "([0-8]?[0-9]{1,18}|9[01][0-9]{17}|92[01][0-9]{16})"  # Any float that is not negative.
# The routes check these themselves, so that a refusal never repeats a value.
_PARAMETERS = {
    ("/v1/reviews", "limit"): {"type": "integer", "minimum": 1, "maximum": 1000, "default": 100},
    ("/v1/reviews", "cursor"): {"type": "string", "pattern": f"^({_LOSS_BITS}_[0-9]{{1,18}})?$"},
    ("/v1/lists/{name}", "name"): {"type": "string", "pattern": f"^{LIST_NAME}$"},
}
_TOKENS = {
    "token": "STREAMFRAUD_HTTP_TOKEN, which decides and labels",
    "adminToken": "STREAMFRAUD_ADMIN_TOKEN, which opens every route",
}


class Reason(BaseModel):
    feature: str
    value: str | None
    contribution: float


class Decision(BaseModel):
    id: str
    time: datetime
    score: float | None
    alert: bool
    model: int | None
    reasons: list[Reason]
    action: str = Field(json_schema_extra={"enum": list(ACTIONS)})
    rule: str | None
    holdout: bool
    segment: str | None
    simulated: bool = Field(False, description="Present if a backtest decided it")
    copied: Json = Field({}, description="Present if decisions.copy_fields is set")


class Review(Decision):
    amount: float | None
    expected_loss: float
    attack: int = Field(default_factory=int, description="Present if it is a sample of an attack")


class ReviewPage(BaseModel):
    reviews: list[Review]
    next: str | None
    total: int


class Attack(BaseModel):
    id: int
    started: datetime
    detected: datetime
    ended: datetime | None
    payments: int
    when: str = Field(description="A rule's expression")
    signs: list[str]
    amount: float
    usual_share: float = Field(description="The share of usual traffic that the rule matches")
    good_matches: int = Field(description="About how many that made in the month before")
    verdict: Literal["fraud", "legitimate"] | None


class Attacks(BaseModel):
    attacks: list[Attack]


class TimelineEvent(BaseModel):
    time: datetime
    type: Literal["decision", "outcome", "label", "dispute"]
    kind: str
    source: str
    label: Literal["fraud", "legitimate"] | None


class Payment(BaseModel):
    decision: Decision
    status: str | None
    label: Literal["fraud", "legitimate"] | None
    events: list[TimelineEvent]


class Error(BaseModel):
    """A refusal. After a 503, send the same again once Retry-After has passed."""

    error: str
    index: int = Field(default_factory=int)


def count(name: str) -> type[BaseModel]:
    """Returns the shape of an answer that holds one whole number, under `name`."""
    fields: Json = {name: (int, ...)}
    return create_model(name.title(), **fields)


def takes(name: str, or_array: bool = False) -> Json:
    """Describes a body that its route reads as bytes, so that FastAPI does not see its shape."""
    one = {"$ref": f"#/components/schemas/{name}"}
    schema = {"oneOf": [one, {"type": "array", "items": one}]} if or_array else one
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def describe(api: FastAPI, settings: Settings) -> bytes:
    """Returns the OpenAPI description, with the transaction's fields as this config reads them."""
    described = get_openapi(title="streamfraud", version=version("streamfraud"), routes=api.routes)
    for path, operations in described["paths"].items():
        for operation in operations.values():
            for given in operation.get("parameters", ()):
                given["schema"] = _PARAMETERS.get((path, given["name"]), given["schema"])
            if "open" not in (tags := operation.get("tags", ())):
                tokens = _TOKENS if "checkout" in tags else ["adminToken"]
                operation["security"] = [*({name: []} for name in tokens), {}]
    described["components"]["schemas"] |= request_bodies(settings)
    described["components"]["securitySchemes"] = {
        name: {"type": "http", "scheme": "bearer", "description": use}
        for name, use in _TOKENS.items()
    }
    return msgspec.json.encode(described)
