"""A model's card: everything about it that is not an array, stored as JSON."""

from msgspec import Struct

BAGGING, BOOSTING, BLEND = "bagging", "boosting", "blend"


class Recipe(Struct, frozen=True):
    """What a race chooses. `span` is the mature history that is trained on, or `None` for all.

    `history` is the share of all that this comes to. `max_features` and `min_leaf` are the bagged
    trees', and `leaves` and `l2` the boosted ones'.
    """

    strategy: str
    ratio: float
    max_features: int
    min_leaf: int
    history: float = 1.0
    learner: str = BAGGING
    span: int | None = None
    leaves: int = 31
    l2: float = 4.0


class Line(Struct, frozen=True):
    """`gap` is its lead over the winner in the heat's deciding metric, on the blocks it ran."""

    candidate: str
    scores: list[float]
    mean: float | None
    left_at: int | None
    reason: str | None
    gap: float | None = None


class Heat(Struct, frozen=True):
    """One F-race, of one choice in the recipe. The table's first line is the incumbent."""

    subject: str
    metric: str
    winner: str
    blocks: int
    evaluations: int
    exhaustive: int
    table: list[Line]
    decided_by: str | None = None


class Change(Struct, frozen=True):
    """What a race changed in the recipe, and what that gained on the race's own blocks."""

    changes: list[str]
    metric: str
    before: float
    after: float

    def __str__(self) -> str:
        metric = self.metric.upper() if self.metric in ("ap", "auc") else self.metric
        if not self.changes:
            return (
                f"It changed nothing, as no rival beat the recipe's {metric} of {self.after:.3f}."
            )
        *most, last = self.changes
        return (
            f"It changed {', '.join(most) + ' and ' * bool(most)}{last}, which took {metric} on its"
            f" blocks from {self.before:.3f} to {self.after:.3f}."
        )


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


class Spread(Struct, frozen=True):
    """The share of traffic at about each score, from which any threshold can be set anew."""

    scores: list[float]
    shares: list[float]
    rows_per_day: float


class Card(Struct, frozen=True):
    """Times are event times. `raced_frauds` is 0 until a race has had enough frauds to run.

    `configured` holds the settings that its recipe was tuned from. `counted` is the window's frauds
    as the schedule counts them, void ones too. `aim` is what its threshold was set for.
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
    change: Change | None = None
    aim: str | None = None
    spread: Spread | None = None
