"""Decides a stream's payments a few at a time, so that the checkout's can go between them.

A batch would hold the engine for many milliseconds. These payments are journalled before their
offsets are, so after a crash they are read again, and dropped as the repeats that they then are.
"""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np

from streamfraud.domain.events import Step
from streamfraud.host import host
from streamfraud.intake.payment_rows import payments_of
from streamfraud.policy.policy import Policy
from streamfraud.runtime.batches import Batch
from streamfraud.runtime.node import Node

_AT_ONCE = 4
_PAUSE_S = 0.001  # About as long as a request takes, with its sync.


def decide_between_requests(node: Node, step: Step, playbook: Policy) -> Step:
    """Gives the node a step's labels and events, and its payments until the plan declines one.

    Returns the step with what is left, which must still be submitted.
    """
    transactions, reached = step.transactions, node.watermark
    if step.has_news:
        news = replace(step, transactions=transactions.take(np.arange(0)), caught_up=False)
        node.submit(Batch(replace(news, watermark=reached), Counter()))
    # The plan moves event time on to each payment, and the labels are read only so far.
    count = int(np.append(transactions.time > max(step.watermark, reached), True).argmax())
    requests = [[payment] for payment in payments_of(transactions, playbook.rules)[:count]]
    done, seen_s = 0, node.last_request_s
    while done < count:
        decide = partial(node.decide, requests[done : done + _AT_ONCE], playbook, -1, inline=False)
        if not (run := decide()):
            node.resume_plan()
            if not (run := decide()):
                break
        done += len(run.decided)
        if seen_s != node.last_request_s:
            host.clock.sleep(_PAUSE_S)
            seen_s = node.last_request_s
    rest = transactions.take(np.arange(done, len(transactions)))
    return Step(rest, step.watermark, caught_up=step.caught_up)
