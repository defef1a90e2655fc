"""Adds a secret to a workspace that was made without one, so that its hashes cannot be guessed.

Whenever the process is killed, no value may be hashed twice or missed. So everything that holds a
hash is first converted into the folder `.keying`. Writing the new secret's fingerprint to the
manifest then commits the change, and the converted copy is moved into place.
"""

import logging
import re
import shutil
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from streamfraud.domain.decisions import DecisionTable
from streamfraud.domain.events import REASON
from streamfraud.engine.engine import Engine
from streamfraud.errors import CorruptError
from streamfraud.features.layout import Layout
from streamfraud.host import host
from streamfraud.ledger.ledger import Ledger
from streamfraud.primitives.hashing import fingerprint
from streamfraud.storage import archive, erasures
from streamfraud.storage.checkpoints import Checkpoints
from streamfraud.storage.manifest import has_manifest, read_manifest
from streamfraud.storage.models import ModelFolder
from streamfraud.storage.rehashing import Rehasher, Tree
from streamfraud.storage.segments import SegmentFolder

log = logging.getLogger(__name__)

FOLDERS = ("ledger", "models", "checkpoints")
_COPY = ".keying"
_SCORES, _SUMMARY, _REPORT = "scores.parquet", "summary.json", "report.html"  # A backtest's.


def is_unkeyed(workspace: Path) -> bool:
    return has_manifest(workspace) and read_manifest(workspace).secret == fingerprint("")


def folder_of(workspace: Path, name: str) -> Path:
    """Returns the path of one of the `FOLDERS`. After a kill, it may still be in the copy."""
    waiting = workspace / _COPY / name
    return waiting if waiting.exists() and not is_unkeyed(workspace) else workspace / name


def key_workspace(workspace: Path, checkpoints: Checkpoints, secret: str) -> None:
    """Converts the workspace. The caller must hold its lock and have called `settle_keying`."""
    log.info("keying the workspace's hashes with the secret", extra={"path": str(workspace)})
    copy = workspace / _COPY
    try:
        _make_copy(workspace, copy, checkpoints, secret)
    except Exception:
        shutil.rmtree(copy, ignore_errors=True)  # Free the space, in case the disk is full.
        raise
    manifest = read_manifest(workspace)
    manifest.secret = fingerprint(secret)
    manifest.write(workspace)
    settle_keying(workspace)


def settle_keying(workspace: Path) -> None:
    """Moves the copy into place if the manifest has committed it, and otherwise deletes it."""
    if not (has_manifest(workspace) and (copy := workspace / _COPY).exists()):
        return
    if not is_unkeyed(workspace):
        for name in (_SCORES, _SUMMARY, _REPORT, "erasure-*"):  # Left by a killed command.
            for path in workspace.glob(name + archive.PARTIAL):
                host.disk.unlink(path)
        for path in sorted(copy.iterdir(), key=Path.is_dir):
            if path.is_dir() and (workspace / path.name).exists():
                shutil.rmtree(workspace / path.name)
            host.disk.replace(path, workspace / path.name)
        archive.sync_folder(workspace)
    shutil.rmtree(copy)
    archive.sync_folder(workspace)


def _make_copy(workspace: Path, copy: Path, checkpoints: Checkpoints, secret: str) -> None:
    for name in ("", *FOLDERS):
        archive.make_folder(copy / name)
    # In release 0.1, only Kafka knows whether the last batch was committed, so keep it apart.
    *earlier, last = checkpoints.positions()
    in_doubt = checkpoints.replay()[2] if last.offsets and last.published is None else None
    old, position, _ = checkpoints.replay(len(earlier) - bool(in_doubt))
    settings, state, ledger = old.settings, old.state(), old.ledger
    rehasher = Rehasher(settings.fields, secret)

    rows = (records["keys"] for _, records in ledger.rows.runs(ledger.rows.first))
    rehasher.scorer(state["scorer"], rows)
    store, models = SegmentFolder(copy / "ledger"), ModelFolder(copy / "models")
    _copy_ledger(ledger, state["learner"]["ledger"], workspace / "ledger", store, rehasher)
    _copy_models(ModelFolder(workspace / "models"), models, rehasher)
    engine = Engine(settings, store)
    engine.restore(state)
    keyed = Checkpoints(copy / "checkpoints", settings, store, models)
    keyed.state = checkpoints.state
    keyed.checkpoint(engine, position)
    if in_doubt:
        served = in_doubt.served(Layout(settings).sharded_names)
        served = DecisionTable(rehasher.decisions(served.table))
        keyed.journal(rehasher.step(in_doubt.step), served, last, False)
        keyed.sync()

    _copy_results(workspace, copy, rehasher)
    for name, erasure in erasures.asked(workspace).items():
        with archive.atomic(copy / name) as file:
            file.write(archive.dumps(rehasher.erasure(erasure)))


def _copy_ledger(
    ledger: Ledger, state: Tree, folder: Path, store: SegmentFolder, rehasher: Rehasher
) -> None:
    """Converts the sealed rows into `store`, and the unsealed ones within the ledger's `state`."""
    rows = ledger.rows
    for segment in rows.segments:
        [names] = rows.columns_at(segment.first)["keys"].axes
        store.put_records(segment.file, rehasher.records(rows.stored(segment), names))
        table = ledger.store.table(name := f"{segment.name}.parquet")
        store.put_table(name, rehasher.decisions(table))
    tail = rehasher.records(rows.tail, ledger.settings.fields.key_names)
    state["rows"]["tail"] = tail.view("u1")
    state["served"] = list(map(rehasher.decisions, state["served"]))
    unchanged = set(ledger.names)  # The labels, the outcomes, and the indexes by id.
    for path in folder.iterdir():
        if path.stem in unchanged and not (store.folder / path.name).exists():
            with path.open("rb") as source, archive.atomic(store.folder / path.name) as file:
                shutil.copyfileobj(source, file)


def _copy_models(old: ModelFolder, new: ModelFolder, rehasher: Rehasher) -> None:
    for id in old.cards:
        try:
            new.add(rehasher.model(old.load(id)))
        except CorruptError as error:
            log.error("passing over a damaged model", extra={"cause": str(error)})
    if (pinned := old.pinned) in new.cards:
        new.pin(pinned)


def _copy_results(workspace: Path, copy: Path, rehasher: Rehasher) -> None:
    """Converts a backtest's result files, whose reasons may name a hashed category."""
    if (workspace / _SCORES).exists():
        scores = pq.ParquetFile(workspace / _SCORES)
        with (
            archive.atomic(copy / _SCORES) as file,
            pq.ParquetWriter(file, scores.schema_arrow) as writer,
        ):
            for batch in scores.iter_batches():
                writer.write_table(rehasher.decisions(pa.table(batch)))
    if not (workspace / _SUMMARY).exists():
        return
    alerts = msgspec.json.decode((workspace / _SUMMARY).read_bytes()).get("top_alerts", ())
    reasons = pa.array([reason for alert in alerts for reason in alert["reasons"]], REASON)
    features, values, _ = reasons.flatten()
    changes = zip(values.to_pylist(), rehasher.texts(features, values).to_pylist(), strict=True)
    changed = {old.encode(): new.encode() for old, new in changes if old != new}
    for name in (_SUMMARY, _REPORT):
        if changed and (workspace / name).exists():
            text = (workspace / name).read_bytes()
            with archive.atomic(copy / name) as file:
                file.write(re.sub(rb"\d+", lambda found: changed.get(found[0], found[0]), text))
