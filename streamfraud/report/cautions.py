"""What a reader must know before believing the figures."""

from streamfraud.engine.learner import LABEL_FEED, SHORT_MATURITY, Learner
from streamfraud.primitives.durations import spell_time


def cautions(learner: Learner) -> list[str]:
    found = [
        f"Fraud reports showed a {signal.removeprefix('label ')} on {spell_time(time)[:10]}."
        " No model was promoted while it lasted. The figures take the labels as they came."
        for time, signal in learner.drift.incidents
        if signal.startswith("label ")
    ]
    obstacles = learner.obstacles()
    if fault := obstacles.get(LABEL_FEED):
        found.append(f"The label feed is still at fault: {fault}.")
    if late := obstacles.get(SHORT_MATURITY):
        found.append(f"{late}.")
    if count := learner.counts["incomplete transactions"]:
        found.append(f"{count:,} transactions lacked all fields, or one that training always had.")
    return found
