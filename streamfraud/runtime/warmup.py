"""Compiles or loads every kernel that scoring needs, so that no payment waits for one."""

import numpy as np
import pyarrow as pa

from streamfraud.attacks.recent import Recent
from streamfraud.attacks.rows import Columns
from streamfraud.config import Settings
from streamfraud.domain.events import Step
from streamfraud.domain.timeline import Kind, PaymentEvent, event_records
from streamfraud.engine.engine import Engine
from streamfraud.engine.plan import Plan
from streamfraud.features.profile import Profile
from streamfraud.intake.intake import Intake
from streamfraud.intake.one_record import RecordIntake
from streamfraud.intake.problems import Problems
from streamfraud.ledger.index import note_if_among
from streamfraud.ledger.segments import SegmentStore
from streamfraud.ml.trees.binning import Bins
from streamfraud.ml.trees.forest import Forest
from streamfraud.ml.trees.growing import ANY_CODE
from streamfraud.ml.trees.one_row import RowForest
from streamfraud.model.card import Budget
from streamfraud.model.pacing import Pace
from streamfraud.primitives.program import Program


def warm_up(settings: Settings, store: SegmentStore) -> None:
    """Runs a tiny batch and a tiny model. Nothing is put in the store."""
    intake = Intake(settings)
    raw = pa.table({name: ["1", "2"] for name in intake.inputs})
    transactions = intake.transactions(intake.clean(raw, 0, Problems()))
    engine = Engine(settings, store)
    events = event_records([PaymentEvent(["1"], Kind.ISSUER_DECLINED)])
    engine.step(Step(transactions, 0, events=events))
    engine.scorer.state(frozen=True)  # A checkpoint has kernels of its own.
    engine.scorer.state()  # This packs the entities' rows, as a later payment would.
    Recent(engine.ledger, Columns(settings.fields), np.arange(2), range(2)).extend(2)
    Plan(engine).resume()
    RecordIntake(settings, intake)
    Program().run()
    note_if_among(np.frombuffer(bytes(8), np.uint64), np.ones(1, np.uint64), np.zeros(1, np.int64))
    X = np.eye(2, dtype=np.float32)
    codes = (bins := Bins.fit(X, np.arange(2), np.zeros(2, bool))).encode(X)
    leaf = np.array([[0, 0, ANY_CODE, 0]], np.uint32)
    forest = Forest(leaf, np.ones((1, 1)), np.zeros(1, np.uint32), np.zeros(2))
    forest.predict(codes)
    forest.contributions(codes)
    RowForest(forest, program := Program(), bins.plan(program, X[0]))
    Profile.of(X, np.ones(2))
    Pace().thresholds(Budget(1, 1, [1.0]), np.ones(1), np.ones(1, np.int64))
