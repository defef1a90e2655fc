"""What a reader must know before believing the figures."""

from streamfraud.engine.learner import LABEL_FEED, SHORT_MATURITY, Learner
from streamfraud.primitives.durations import spell_time
from streamfraud.scoring.playbook import Lists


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
    if count := learner.ledger.erased:
        found.append(f"{count:,} transactions were erased. They stay in the totals, with no card.")
    return found


def cautions_on(lists: Lists) -> list[str]:
    return [
        f"The list {name} was applied to the past as it stands today. If it was made from frauds"
        " that are known by now, that flatters the figures."
        if len(codes)
        else f"The list {name} is empty. Lists are read from workspace.path."
        for name, codes in lists.items()
    ]
