"""A model's card: everything about it that is not an array, stored as JSON."""

from msgspec import Struct


class Recipe(Struct, frozen=True):
    """What a race chooses. `history` is the newest share of the window that is trained on."""

    strategy: str
    ratio: float
    max_features: int
    min_leaf: int
    history: float = 1.0


class Line(Struct, frozen=True):
    candidate: str
    scores: list[float]
    mean: float | None
    left_at: int | None
    reason: str | None


class Heat(Struct, frozen=True):
    """One F-race: of the strategies, or of variations on their winner."""

    subject: str
    metric: str
    winner: str
    blocks: int
    evaluations: int
    exhaustive: int
    table: list[Line]


class Gate(Struct, frozen=True):
    """`held` says that the label feed was at fault, whatever the model was worth."""

    passed: bool
    reason: str
    held: bool = False


class Budget(Struct, frozen=True):
    """Without a `rate`, `per_day` is the budget. With one, it is what that comes to."""

    rate: float | None
    per_day: float
    thresholds: list[float]


class Card(Struct, frozen=True):
    """Times are event times. `raced_frauds` is 0 until a race has had enough frauds to run.

    `configured` holds the settings that its recipe was tuned from. `counted` is the window's frauds
    as the schedule counts them, void ones too.
    """

    id: int
    cause: str
    trained_at: int
    trained_through: int
    raced_at: int
    raced_frauds: int
    raced_by: int | None
    replaces: int | None
    recipe: Recipe
    rows: int
    frauds: int
    policy: str
    threshold: float
    budget: Budget | None
    held_out: dict[str, float]
    gate: Gate
    heats: list[Heat]
    notes: list[str]
    features: list[str]
    configured: list[float | None] | None = None
    counted: int = 0
