"""The config file's keys, with their defaults and limits. docs/configuration.md explains each."""

import re
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self
from zoneinfo import available_timezones

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    field_validator,
    model_validator,
)

from streamfraud.durations import DAY, HOUR, SECOND, parse_duration, spell_duration
from streamfraud.errors import UserError

Pause = Annotated[int, BeforeValidator(parse_duration), PlainSerializer(spell_duration)]
Duration = Annotated[Pause, Field(gt=0)]
Share = Annotated[float, Field(gt=0, le=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Name = Annotated[str, Field(min_length=1)]
Topic = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")]

_TIME_CODES = set("aAbBdfHIjmMpSyYz")


def suggest(word: str, known: list[str]) -> str:
    lowered = {name.lower(): name for name in known}
    close = get_close_matches(word.lower(), lowered, n=1, cutoff=0.5)
    if close:
        return f"did you mean {lowered[close[0]]!r}?"
    return f"choose from {', '.join(known[:30])}{', ...' * (len(known) > 30)}"


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given if isinstance(given, dict) else ():
            if key not in known:
                raise ValueError(f"unknown key {key!r}; {suggest(key, known)}")
        return given


class Schema(Section):
    id: Name | None = None
    time: Name
    time_unit: Literal["s", "ms", "us", "ns", "excel"] = "s"
    time_format: Name | None = None
    timezone: str = "UTC"
    amount: Name | None = None
    label: Name | None = None
    incumbent: Name | None = None
    numeric: tuple[Name, ...] = Field((), max_length=1000)
    categorical: tuple[Name, ...] = Field((), max_length=200)
    entities: dict[Name, Name] = Field({}, max_length=8)

    @property
    def numbers(self) -> list[str]:
        """The numeric fields, the amount first."""
        return list(dict.fromkeys(filter(None, [self.amount, *self.numeric])))

    @property
    def texts(self) -> list[str]:
        return list(dict.fromkeys([*self.entities.values(), *self.categorical]))

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        if zone != "UTC" and zone not in available_timezones():
            raise ValueError(f"unknown time zone; {suggest(zone, sorted(available_timezones()))}")
        return zone

    @field_validator("time_format")
    @classmethod
    def _strptime(cls, form: str | None) -> str | None:
        codes = re.findall(r"%(.?)", (form or "%Y").replace("%%", ""))
        if not {"Y", "y"} & set(codes) or sorted(codes) != sorted(set(codes) & _TIME_CODES):
            raise ValueError('write it in strptime\'s codes, each once, like "%d/%m/%Y %H:%M:%S"')
        return form

    @model_validator(mode="after")
    def _learnable(self) -> Self:
        features = [*self.numbers, *self.texts]
        if not features:
            raise ValueError("nothing to learn from: set amount, numeric, categorical or entities")
        if self.id == self.time:
            raise ValueError(f"{self.time!r} cannot be both the id and the time")
        if self.label in features:
            raise ValueError(f"{self.label!r} is the label, so it cannot be a feature")
        if len(set(self.categorical)) < len(self.categorical):
            raise ValueError("categorical names a field twice")
        for field in set(self.numbers) & set(self.texts):
            raise ValueError(f"{field!r} cannot be both a number and a category or an entity")
        for field in {self.id or "id", self.time} & set(features):
            raise ValueError(f"{field!r} is the id or the time, so it cannot be a feature")
        return self


class Files(Section):
    """How an export was saved, where it does not show that itself."""

    dates: Literal["day-first", "month-first", "year-first"] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: Name | None = None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError('unknown encoding; try "cp1252" or "utf-16"') from None
        return "utf-8-sig" if name and name.lower() in ("utf-8", "utf8") else name


class Features(Section):
    spans: tuple[Duration, ...] = Field((DAY, 7 * DAY, 30 * DAY), min_length=1, max_length=6)

    @field_validator("spans")
    @classmethod
    def _ascending(cls, spans: tuple[int, ...]) -> tuple[int, ...]:
        if min(spans) < SECOND:
            raise ValueError("a span is at least 1s")
        return tuple(sorted(set(spans)))


class Labels(Section):
    delay: Pause = 7 * DAY
    maturity: Pause = 7 * DAY
    unlabelled: Literal["legitimate", "ignore"] = "legitimate"
    spellings: dict[Name, bool] = {}
    # The columns of a separate file of labels. "" says that it has no such column.
    id: Name | None = None
    fraud: str | None = None
    time: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _one_implies_the_other(cls, given: Any) -> Any:
        if isinstance(given, dict) and (either := given.get("delay", given.get("maturity"))):
            return {"delay": either, "maturity": either} | given
        return given


class Window(Section):
    span: Duration = 28 * DAY
    max_rows: int = Field(150_000, ge=100)


class Training(Section):
    every: Duration = 7 * DAY
    lag: Pause = 300 * SECOND
    min_frauds: int = Field(20, ge=4)
    trees: int = Field(100, ge=1, le=2000)
    threads: int = Field(2, ge=1, le=256)
    ratio: Share = 0.1
    max_features: Share | None = None
    min_leaf: int = Field(2, ge=1)


class Race(Section):
    every: Duration = 28 * DAY
    metric: Literal["f1", "fbeta", "ap", "auc", "precision_at_k", "savings"] = "f1"
    strategies: tuple[str, ...] | None = Field(None, min_length=1)
    tune: bool = True
    on_drift: bool = True
    cooldown: Duration | None = None
    trees: int = Field(20, ge=1, le=2000)
    max_rows: int = Field(30_000, ge=100)
    first_test: int = Field(5, ge=2, le=10)
    confidence: float = Field(0.95, gt=0, lt=1)

    @field_validator("strategies")
    @classmethod
    def _known_strategies(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        from streamfraud.balancing.strategies import STRATEGIES

        for name in names or ():
            if name not in STRATEGIES:
                raise ValueError(f"unknown strategy {name!r}; {suggest(name, list(STRATEGIES))}")
        return names and tuple(dict.fromkeys(names))


class Alerts(Section):
    policy: Literal["f_measure", "budget", "precision", "cost"] = "f_measure"
    beta: Positive = 1.0
    rate: Share | None = None
    per_day: Positive | None = None
    precision: Share | None = None
    review_cost: Positive | None = None
    top_k: int = Field(100, ge=1)
    reasons: int = Field(3, ge=0, le=50)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        for policy, keys in [("budget", ["rate", "per_day"]), ("precision", ["precision"])]:
            given = [key for key in keys if getattr(self, key) is not None]
            if self.policy == policy and len(given) != 1:
                raise ValueError(f'policy "{policy}" needs just one key: {" or ".join(keys)}')
            if self.policy != policy and given:
                raise ValueError(f'{given[0]} has no effect without policy = "{policy}"')
        return self


class Drift(Section):
    window: Annotated[Duration, Field(ge=SECOND)] = DAY
    index: Positive = 0.25
    missing: Share = 0.2


class Ledger(Section):
    retention: Duration | None = None
    segment_rows: int = Field(65_536, ge=100, le=1_000_000)


class Limits(Section):
    record_bytes: int = Field(262_144, ge=100, le=900_000)
    nesting: int = Field(32, ge=1, le=200)
    text_bytes: int = Field(256, ge=1)
    future: Pause = HOUR
    duplicate_horizon: Duration = 7 * DAY
    entities: int = Field(2_000_000, ge=100)
    categories: int = Field(200_000, ge=100)
    waiting_labels: int = Field(2_000_000, ge=100)


class Kafka(Section):
    bootstrap_servers: Name | tuple[Name, ...] = "127.0.0.1:9092"
    group: Name = "streamfraud"
    client: Literal["kafka-python", "confluent-kafka"] = "kafka-python"
    transactions: Topic = "transactions"
    labels: Topic = "labels"
    scores: Topic = "scores"
    dead_letters: Topic = "dead-letters"
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    sasl_username: Name | None = None
    ssl_cafile: Name | None = None
    ssl_certfile: Name | None = None
    ssl_keyfile: Name | None = None
    compression: Literal["gzip", "snappy", "lz4", "zstd"] | None = None
    timeout: Annotated[Duration, Field(ge=SECOND, le=600 * SECOND)] = 30 * SECOND
    batch_records: int = Field(10_000, ge=1, le=100_000)
    consumer: dict[str, str | int | float | bool] = {}
    producer: dict[str, str | int | float | bool] = {}

    @model_validator(mode="after")
    def _distinct_topics(self) -> Self:
        if len({self.transactions, self.labels, self.scores, self.dead_letters}) < 4:
            raise ValueError("transactions, labels, scores and dead_letters must be four topics")
        return self


class Fleet(Section):
    partitions: int = Field(12, ge=1, le=4096)
    replicas: int | None = Field(None, ge=1, le=100)
    retention: Duration = 7 * DAY
    snapshot_every: Duration = 600 * SECOND

    @model_validator(mode="after")
    def _replayable(self) -> Self:
        if self.retention < 2 * self.snapshot_every:
            raise ValueError("retention must be at least twice snapshot_every")
        return self


class Workspace(Section):
    path: Name = "workspace"
    checkpoint_batches: int = Field(500, ge=1)


class Metrics(Section):
    host: Name = "127.0.0.1"
    port: int = Field(9464, ge=0, le=65535)


class Settings(Section):
    seed: int = Field(0, ge=0)
    fields: Schema = Field(alias="schema")
    files: Files = Files()
    features: Features = Features()
    labels: Labels = Labels()
    window: Window = Window()
    training: Training = Training()
    race: Race = Race()
    alerts: Alerts = Alerts()
    drift: Drift = Drift()
    ledger: Ledger = Ledger()
    limits: Limits = Limits()
    kafka: Kafka = Kafka()
    fleet: Fleet = Fleet()
    workspace: Workspace = Workspace()
    metrics: Metrics = Metrics()

    @classmethod
    def parse(cls, given: dict[str, Any]) -> "Settings":
        try:
            return cls.model_validate(given)
        except ValidationError as error:  # Its own text would repeat the values, secrets included.
            problems = [
                f"{'.'.join(map(str, problem['loc'])) or 'config'}: "
                + re.sub(r"^Value error, ", "", problem["msg"])
                for problem in error.errors()
            ]
            raise UserError("\n".join(problems)) from None

    def given(self) -> dict[str, Any]:
        """The keys that were set, as `parse` takes them."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)

    @property
    def retention(self) -> int:
        return self.ledger.retention or max(180 * DAY, 2 * self._reach)

    @property
    def cooldown(self) -> int:
        return self.race.cooldown or self.training.every // 2

    @property
    def _reach(self) -> int:
        return self.window.span + self.labels.maturity

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.retention < self._reach:
            raise ValueError("ledger.retention must cover window.span plus labels.maturity")
        prices = self.alerts.policy == "cost" or self.race.metric == "savings"
        if prices and not (self.fields.amount and self.alerts.review_cost):
            raise ValueError("counting money needs schema.amount and alerts.review_cost")
        return self
