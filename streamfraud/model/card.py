"""A model's card: everything about it that is not an array, stored as JSON."""

from msgspec import Struct

from streamfraud.features.found import FoundEntity, Parts

BAGGING, BOOSTING, BLEND = "bagging", "boosting", "blend"


class Recipe(Struct, frozen=True):
    """The training choices that a race makes.

    `span` is how much mature history to train on (`None`: all), and `history` is that as a share of
    all. `max_features` and `min_leaf` are for bagged trees, and `leaves` and `l2` for boosted ones.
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


class CandidateResult(Struct, frozen=True):
    """A candidate's result. `gap` is its deciding score less the winner's, on the blocks it ran."""

    candidate: str
    scores: list[float]
    mean: float | None
    left_at: int | None
    reason: str | None
    gap: float | None = None


class Heat(Struct, frozen=True):
    """The result of one F-race over one choice in the recipe. `table[0]` is the incumbent."""

    subject: str
    metric: str
    winner: str
    blocks: int
    evaluations: int
    exhaustive: int
    table: list[CandidateResult]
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
            score = f"{metric} of {self.after:.3f}"
            return f"It changed nothing, as no rival beat the recipe's {score}."
        *most, last = self.changes
        return (
            f"It changed {', '.join(most) + ' and ' * bool(most)}{last}, which took {metric} on its"
            f" blocks from {self.before:.3f} to {self.after:.3f}."
        )


class Gate(Struct, frozen=True):
    """Whether a model was promoted, and why. `held` means that a faulty label feed blocked it."""

    passed: bool
    reason: str
    held: bool = False


class Budget(Struct, frozen=True):
    """A review budget, and a threshold for each of `pacing.MULTIPLES`. `rate` fixes `per_day`."""

    rate: float | None
    per_day: float
    thresholds: list[float]


class Spread(Struct, frozen=True):
    """A histogram of a model's scores on traffic, from which new thresholds can be set later.

    `reported` is the share of that traffic which was reported as fraud, or 1 if that is unknown.
    """

    scores: list[float]
    shares: list[float]
    rows_per_day: float
    reported: float = 1.0


class ChallengeResults(Struct, frozen=True):
    """What became of the recent challenges whose `results` are known.

    `frauds` is how many of them their scores expect to be fraud. `frauds_due` is how many of those
    would have been reported by now if all had passed, and `frauds_passed` is how many were.
    """

    results: int
    stopped: int
    frauds: float
    frauds_due: float
    frauds_passed: int


class Search(Struct, frozen=True):
    """The last search for entities: how many frauds it had, and how many candidates it tried.

    `dropped` names the entities that it took away, because they no longer earned their place.
    """

    model: int
    frauds: int
    candidates: int
    dropped: list[str]


class ModelCard(Struct, frozen=True):
    """The record of how a model was trained and how well it did. Times are event times.

    `raced_frauds` is 0 until a race has had enough frauds to run. `configured` holds the settings
    that the recipe was tuned from. `counted` is the schedule's count of the window's frauds, void
    ones included. `aim` holds the alert settings that the threshold was chosen for.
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
    challenges: ChallengeResults | None = None
    found: list[FoundEntity] = []
    search: Search | None = None

    @property
    def found_parts(self) -> list[Parts]:
        return [entity.parts for entity in self.found]
