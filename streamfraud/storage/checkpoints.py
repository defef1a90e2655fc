"""Saves the engine's state, and brings it back from a checkpoint and the journal."""

import logging
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamfraud.config import Settings
from streamfraud.domain.decisions import DecisionBatch, Decisions
from streamfraud.domain.events import Step
from streamfraud.domain.payments import Run
from streamfraud.engine.engine import Engine
from streamfraud.engine.going_live import restore_hidden_labels
from streamfraud.engine.refitting import refit
from streamfraud.errors import CorruptError
from streamfraud.features.layout import Layout
from streamfraud.host import host
from streamfraud.primitives.compiled import Array
from streamfraud.storage import archive, journal
from streamfraud.storage.commands import Command
from streamfraud.storage.journal import JournalRecord, JournalState
from streamfraud.storage.manifest import stored_keys
from streamfraud.storage.migrations import FORMAT, stamped, upgraded
from streamfraud.storage.models import ModelFolder
from streamfraud.storage.pair import StandbyPort
from streamfraud.storage.position import Position
from streamfraud.storage.segments import SegmentFolder

log = logging.getLogger(__name__)

_SHARE = 0.1  # The most of the time that goes on checkpoints which only shorten the replay.

_Replayed = tuple[Engine, Position, JournalRecord | None]  # With the last record that was taken.
_PAYMENTS_PER_BATCH = 20  # So many of a plan's payments count as a batch towards a checkpoint.


class Cut(NamedTuple):
    """What a checkpoint has of the scorer and the journal. The one before it is `older`."""

    position: Position
    journal: JournalState
    scorer: dict[str, Any]
    older: Path


class Checkpoints:
    """The checkpoints and journal files of a workspace. Checkpoint N is followed by journal N.

    Two are kept. The older stands in if the newer is damaged, or is still being written.
    If `forgiving`, a journal that is damaged before its end is read as far as it is whole.
    `replayed` is the number of batches that the last replay took, and `features` are the names
    that the last of them had, if the journal gave any. `commands` are those that it met.
    """

    _engine_type = Engine

    def __init__(
        self, folder: Path, settings: Settings, store: SegmentFolder, models: ModelFolder
    ) -> None:
        self._folder, self._settings, self._store, self._models = folder, settings, store, models
        self.state, self.features, self.commands = JournalState(), list[str](), list[Command]()
        self._base = self._records = self._epoch = self.replayed = 0
        self._is_old = self._has_adopted = self.forgiving = False
        self._journal: journal.Writer | None = None
        self._features: list[str] = []  # Those that the journal last named.
        self._rested_at_s = 0.0
        self._saved: dict[str, Any] | None = None
        self._writer = host.spawner.worker()
        self._writing: Future[None] | None = None
        self.standby, self._syncing = StandbyPort(), host.spawner.lock()
        self._unsynced: journal.Writer | None = None
        self._sync_failure: Exception | None = None
        self._caught_up: _Replayed | None = None

    def wants_checkpoint(self, engine: Engine) -> bool:
        due = self._records >= self._settings.workspace.checkpoint_batches
        due &= host.clock.monotonic() >= self._rested_at_s
        return not self.is_writing and (due or engine.ledger.is_full)

    @property
    def is_writing(self) -> bool:
        return bool(self._writing and not self._writing.done())

    def positions(self) -> list[Position]:
        """Returns the checkpoint's position, and then the one after each record."""
        saved = self._saved = self._saved or self._load()
        return [Position(**saved["position"]), *(entry.position for entry in self._entries())]

    def replay(self, records: int | None = None, adopts: bool = False) -> _Replayed:
        """Rebuilds the engine, under the settings that it ran with, and changes no file.

        It takes the first `records`, or all, and returns the last of them too. If it `adopts`,
        the engine gets the config's settings, unless their schema would not fit the records.
        """
        saved, self._saved = self._saved or self._load(), None
        ran = Settings.parse(saved["settings"])
        then, now = stored_keys(ran), stored_keys(self._settings)
        fits = adopts and then["schema"] == now["schema"]
        self._has_adopted = fits and then != now
        engine = self._engine_type(self._settings if fits or then == now else ran, self._store)
        engine.restore(saved["engine"])
        if "simulated" not in saved["engine"]["learner"]["ledger"]:
            # Before format 3, a backtest's rows were those that no daemon's total counted.
            ledger, totals = engine.ledger, saved["position"]["totals"]
            ledger.simulated = ledger.rows.stop - totals.get("decisions", 0)
        engine.scorer.champion = self._models.champion()
        self.state, self.replayed = msgspec.convert(saved.get("journal", {}), JournalState), 0
        self.commands = []
        return self._replay_on(
            (engine, Position(**saved["position"]), None), self._entries(), records
        )

    def extent(self) -> tuple[Position, int]:
        """Returns the position and the number of ledger rows that recovery would come to."""
        engine, position, _ = self.replay()
        return position, engine.ledger.rows.stop

    def catch_up(self) -> tuple[Engine, int]:
        """Replays what a running daemon has journalled since the last call, and says how much.

        That daemon must write no checkpoint meanwhile. `recover` goes on from this engine.
        """
        before = self.state.sequence
        if not self._caught_up:
            self._caught_up = self.replay(adopts=True)  # So no request waits for a checkpoint.
            if stored_keys(self._caught_up[0].settings) != stored_keys(self._settings):
                log.warning("requests will wait while the workspace takes on the new schema")
        elif self._path("log").exists():
            last = self._caught_up[2]
            with self._path("log").open("rb") as file:
                entries = journal.whole_records(file, last.end if last else 0)
                self._caught_up = self._replay_on(self._caught_up, entries, None)
        return self._caught_up[0], self.state.sequence - before

    def _replay_on(
        self, reached: _Replayed, entries: Iterator[JournalRecord], records: int | None
    ) -> _Replayed:
        engine, position, last = reached

        def batches() -> Iterator[JournalRecord]:
            nonlocal last
            for number, record in enumerate(entries):
                if records is not None and number >= records and not record.command:
                    return
                self.state.add(record.sequence, record.epoch, record.command)
                last = record
                self.commands += filter(None, [record.command, record.cause])
                if not record.command:
                    self.replayed += 1
                    self.features = record.features or self.features
                    yield record

        features = self.features if last else []
        for step, served in journal.merged(
            batches(), features or Layout(engine.settings).sharded_names
        ):
            if step.remote and len(served) and not step.transactions.numbers.size:
                # Before format 3, a fleet's learner journalled its numbers only as features.
                numbers = served.rows.numbers[:, : len(engine.settings.fields.numbers)].copy()
                step = replace(step, transactions=replace(step.transactions, numbers=numbers))
            engine.take(step, served)
        engine.monitors.watch()
        self._path("npz").stat()  # If a running daemon has dropped it, its journal went too.
        return engine, last.position if last else position, last

    def recover(self, records: int, secret: str) -> tuple[Engine, Position]:
        """Replays the first `records`, with any commands right after them, and drops the rest."""
        replayed, position, last = self._caught_up or self.replay(records)
        self._caught_up = None
        has_gap, dropped_bytes = self.forgiving and self._is_damaged(), 0
        for path in self._numbered("log", self._base):
            if last is None or path >= last.path:
                end = last.end if last and path == last.path else 0
                dropped_bytes += path.stat().st_size - end
                host.disk.truncate(path, end)
            # A killed process may have left its last entry unsynced, and we are about to act on it.
            with path.open("rb") as file:
                host.disk.sync(file.fileno())
        self._records, self._journal, self._features = records, None, []
        if self._has_adopted:  # The next checkpoint stores the new settings, so it is due.
            self._records += self._settings.workspace.checkpoint_batches
        if has_gap:
            self.state.sequence += dropped_bytes  # A follower may have had the records now lost.
        ledger = replayed.ledger
        refitted = refit(ledger, secret)
        if hid_labels := ledger.restored < ledger.simulated:
            restore_hidden_labels(replayed, _backtest_outcomes(self._folder.parent))
        changed = stored_keys(replayed.settings) != stored_keys(self._settings)
        engine = replayed.under(self._settings) if changed else replayed
        refitted |= changed and refit(engine.ledger, secret)
        if (
            changed
            or refitted
            or hid_labels
            or has_gap
            or self._is_old
            or self._newest() > self._base
        ):
            self.checkpoint(engine, position)
        return engine, position

    def journal(
        self,
        step: Step,
        served: Decisions,
        position: Position,
        inline: bool,
        cause: Command | None = None,
    ) -> None:
        """Writes a batch, for the next `sync`. An `inline` batch came by HTTP."""
        fields = journal.batch_fields(step, served, inline)
        if cause:
            fields["cause"] = msgspec.structs.replace(cause, payload=b"")
        if isinstance(served, DecisionBatch) and served.rows.names != self._features:
            fields["features"] = self._features = served.rows.names
        self._append(position, fields)

    def journal_run(self, run: Run, features: list[str], position: Position) -> None:
        """Writes a plan's payments. They are on the disk after the next `sync`."""
        fields: dict[str, Any] = {"run": run}
        if features is not self._features and features != self._features:
            fields["features"] = features
        self._features = features
        self._write_record(position, fields)

    def sync_run(self, run: Run) -> None:
        """Syncs payments that `journal_run` has written, and counts them towards a checkpoint."""
        self._raise_failed_checkpoint()
        self.sync()
        self._records += max(len(run.decided) // _PAYMENTS_PER_BATCH, 1)

    def journal_command(self, command: Command, position: Position) -> None:
        self._append(position, {"command": msgspec.structs.replace(command, payload=b"")})
        self.sync()

    def sync(self) -> None:
        """Returns once every record so far is on the disk, and on the standby's if one is in sync.

        Any thread may call it, and those that call it together share one sync.
        """
        with self._syncing:
            if self._sync_failure:
                raise self._sync_failure
            if writer := self._unsynced:
                self._unsynced = None
                try:
                    writer.write()
                    with self.standby.copying(writer.path):
                        writer.sync()
                except Exception as error:
                    self._sync_failure = error
                    raise

    def checkpoint(self, engine: Engine, position: Position) -> None:
        self._write(*self._capture(engine, self.cut(engine, position, copy=False), copy=False))

    def cut(self, engine: Engine, position: Position, copy: bool = True) -> Cut:
        """Freezes the scorer and moves on to the next journal, for `start_checkpoint`.

        A plan may decide again at once, but the ledger must not change before that call.
        """
        self.await_checkpoint()
        self.sync()
        self.state.epoch, older = self._writers_epoch(), self._path("npz")
        cut = Cut(deepcopy(position), deepcopy(self.state), engine.scorer.state(copy), older)
        self._base, self._records, self._journal = self._newest() + 1, 0, None
        self._features, self._saved = [], None
        return cut

    def start_checkpoint(self, engine: Engine, cut: Cut, purge: bool = False) -> None:
        """Writes the state as of a `cut`, while the engine goes on. A later call raises a failure.

        To `purge` is then to drop all earlier files, and what the ledger has hidden.
        """
        began_s = host.clock.monotonic()
        capture, older, segments = self._capture(engine, cut, copy=True)

        def write() -> None:
            self._write(capture, self._path("npz") if purge else older, segments)
            if purge:
                engine.ledger.purge()
            self._rested_at_s = began_s + (host.clock.monotonic() - began_s) / _SHARE

        self._writing = self._writer.submit(write)

    def await_checkpoint(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def _raise_failed_checkpoint(self) -> None:
        if not self.is_writing:
            self.await_checkpoint()

    def _append(self, position: Position, fields: dict[str, Any]) -> None:
        self._raise_failed_checkpoint()
        self._write_record(position, fields)
        self._records += 1

    def _write_record(self, position: Position, fields: dict[str, Any]) -> None:
        self._journal = self._journal or journal.Writer(self._path("log"))
        sequence, epoch = self.state.sequence + 1, self._writers_epoch()
        self._journal.append(position, sequence, epoch, fields)
        self._unsynced = self._journal
        self.state.add(sequence, epoch, fields.get("command"))

    def _writers_epoch(self) -> int:
        """Returns this writer's epoch, which is one more than the last that it found stored."""
        self._epoch = self._epoch or self.state.epoch + 1
        return self._epoch

    def _capture(
        self, engine: Engine, cut: Cut, copy: bool
    ) -> tuple[archive.Capture, Path, set[str]]:
        """Seal the ledger, and add it to the cut. No checkpoint file is touched yet."""
        ledger = engine.ledger
        engine.monitors.watch()
        self._store.holding = True
        ledger.seal()
        self._store.holding = False
        if ledger.rows.first:
            oldest = next(ledger.rows.parts(ledger.rows.first, ledger.rows.stop), None)
            self._models.forget_before(
                int(oldest[1]["frontier"][0]) if oldest else ledger.max_event_time
            )
        segments = ledger.names
        saved = stamped({"settings": stored_keys(engine.settings), "position": cut.position})
        saved |= {"journal": cut.journal, "segments": segments, "engine": engine.state(cut.scorer)}
        return archive.Capture(saved, copy), cut.older, set(segments)

    def _write(self, capture: archive.Capture, older: Path, segments: set[str]) -> None:
        self._store.flush()
        with archive.atomic(self._path("npz")) as file:
            capture.write(file)
        for path in sorted(self._folder.iterdir(), reverse=True):
            if path not in (older, self._path("npz")) and not (
                path.suffix == ".log" and path.stem >= older.stem
            ):
                host.disk.unlink(path)
        archive.sync_folder(self._folder)
        self._store.keep_only(
            segments.union(archive.load(older, "segments") if older.exists() else ())
        )

    def _load(self) -> dict[str, Any]:
        for path in reversed(self._numbered("npz", 0)):
            try:
                self._base = int(path.stem)
                saved = self._read(path)
                self._is_old = saved.get("format") != FORMAT
                return upgraded("checkpoint", saved)
            except CorruptError as error:
                log.error("falling back to the checkpoint before", extra={"cause": str(error)})
        raise CorruptError(
            f"{self._folder} holds no whole checkpoint. Restore it from a backup, or, if a backtest"
            " was cut short, run that again."
        )

    def _read(self, path: Path) -> dict[str, Any]:
        return dict(archive.load(path))

    def _is_damaged(self) -> bool:
        try:
            deque(journal.read(self._numbered("log", self._base), forgiving=False), maxlen=0)
        except CorruptError:
            return True
        return False

    def _entries(self) -> Iterator[JournalRecord]:
        return journal.read(self._numbered("log", self._base), self.forgiving)

    def _path(self, suffix: str) -> Path:
        return self._folder / f"{self._base:012d}.{suffix}"

    def _newest(self) -> int:
        paths = self._numbered("npz", 0) + self._numbered("log", 0)
        return max((int(path.stem) for path in paths), default=0)

    def _numbered(self, suffix: str, first: int) -> list[Path]:
        return sorted(p for p in self._folder.glob(f"[0-9]*.{suffix}") if int(p.stem) >= first)


def _backtest_outcomes(workspace: Path) -> Array:
    """The outcome of each row that a backtest of format 2 decided, if its file is still there."""
    path = workspace / "outcomes.parquet"
    if not path.exists():
        return np.empty(0, np.int8)
    try:
        return np.asarray(pq.read_table(path)["outcome"].to_numpy())
    except (OSError, KeyError, pa.ArrowException) as error:
        raise CorruptError(
            f"{path} is damaged ({error}). Restore it from a backup, or delete it to go on without"
            " the labels of the payments that the backtest declined."
        ) from None
