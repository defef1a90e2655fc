"""Workspaces that releases really stored; make.py says how."""

import json
import os
import shutil
from collections import defaultdict
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from unittest.mock import Mock

import msgspec
import numpy as np
import pandas as pd
import pytest

from streamfraud.primitives.hashing import Hasher
from streamfraud.query import explain
from streamfraud.storage import archive
from streamfraud.storage.migrations import FORMAT
from streamfraud.storage.workspace import Workspace
from tests.harness.home import SECRET, secret_of
from tests.harness.rig import Killed
from tests.stored.make import contents, rig_for

ARCHIVES = sorted(Path(__file__).parent.glob("format-*.zip"))


class Stored:
    def __init__(self, archive, path):
        shutil.unpack_archive(archive, path)
        self.path, self.facts = path, json.loads((path / "facts.json").read_text())
        self.held = contents(archive.stem.split("-")[1])
        self.is_unkeyed = archive.stem.endswith("-no-secret")
        # That release hid the labels of what its backtest declined, until they were sent again.
        # They are now given back at the start, so they count from another time.
        self.hid_labels = archive.stem.startswith("format-2-backtest")

    def rig(self, rows=None):
        """The daemon, with the first of the archive's rows on its topic, or with all of them."""
        rig = rig_for(self.held, self.path, SECRET if self.is_unkeyed else "stored")
        rig.offsets, rig.one_thread = dict(self.facts["offsets"]), True
        return rig.send(self.held.ROWS[:rows]).send(self.held.LABELS, "labels")

    def files(self):
        """Returns each file with its bytes, and each folder with None."""
        return frozenset(
            (name, None if size is None else (self.path / name).read_bytes())
            for name, size in _sizes(self.path)
        )

    def restore(self, files):
        shutil.rmtree(self.path)
        for name, content in sorted(files):
            (path := self.path / name).parent.mkdir(exist_ok=True)
            path.mkdir() if content is None else path.write_bytes(content)

    def assert_whole(self):
        workspace = Workspace(self.path)
        workspace.snapshot = cache(workspace.snapshot)  # Each explanation would replay the journal.
        for model in self.facts["models"]:
            assert workspace.models.load(model["model"]).card.threshold == model["threshold"]
        for then in self.facts["explained"]:
            now = json.loads(msgspec.json.encode(explain.explain(workspace, then["id"])))
            if secret_of(self.path):
                then = _keyed(then)
            for key in ("time", "score", "alert", "model", "reasons", "threshold", "features"):
                assert now[key] == then[key]
            assert (now["recomputed"] or {}).get("score") == pytest.approx(then["score"])

    def assert_goes_on_as_the_release_did(self):
        rig = self.rig().run()
        assert not (self.path / ".keying").exists()
        # A killed daemon of format 2 sends its last batch again, as this Kafka keeps no mark.
        ids = [row["id"] for row in self.held.ROWS]
        assert rig.column("id") == ids[ids.index(next(iter(self.facts["later"]))) :]
        assert None not in rig.column("score")
        served = {row["id"]: row["features"] for row in rig.decisions}
        theirs = pd.DataFrame(self.facts["later"].values())
        if self.is_unkeyed:
            theirs["terminal"] = theirs["terminal"].map(_sealed)
        ours = pd.DataFrame(served[id] for id in self.facts["later"])[theirs.columns]
        if self.hid_labels:
            same = [name for name in theirs if "fraud" not in name or "frauds in 1000d" in name]
            ours, theirs = ours[same], theirs[same]
        pd.testing.assert_frame_equal(ours, theirs, check_dtype=False, rtol=1e-4, atol=1e-5)
        if self.held.RULES:
            assert rig.column("rule") == self.facts["later rules"]
        assert archive.load(max(self.path.glob("checkpoints/*.npz")), "format") == FORMAT


def _sizes(folder, prefix=""):
    """Yields each file with its size, and each folder with None. It is far quicker than `rglob`."""
    with os.scandir(folder) as entries:
        for entry in entries:
            yield prefix + entry.name, None if entry.is_dir() else entry.stat().st_size
            if entry.is_dir():
                yield from _sizes(entry, f"{prefix}{entry.name}/")


def _sealed(spelt_hash):
    return str(Hasher(SECRET).sealed(np.array([int(spelt_hash)], np.uint64))[0])


def _keyed(explained):
    """The terminal is a category and an entity, so its value is a hash, which keying changes."""
    terminal = explained["features"]["terminal"]
    return json.loads(json.dumps(explained).replace(terminal, _sealed(terminal)))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.stem)
def stored(request, tmp_path):
    return Stored(request.param, tmp_path / "workspace")


def test_it_is_read_without_a_change_and_goes_on_whole(stored):
    before = stored.files()
    stored.assert_whole()
    assert stored.files() == before
    stored.assert_goes_on_as_the_release_did()
    stored.assert_whole()


class _AlreadyProven(BaseException):
    """Ends a start that has reached files from which another start has gone on whole."""


def test_a_migration_killed_before_any_of_its_writes_is_finished_by_the_next_start(
    stored, monkeypatch
):
    """A kill leaves the files as they are, so one watched start shows what each kill would leave.

    The later states are tried first, because a start from an earlier one often passes through them.
    """
    # Each start goes on to train. A search for entities would add much time, and no write.
    monkeypatch.setattr("streamfraud.training.job.discover", lambda _, __, standing, ___: standing)
    states, proven = [], defaultdict(set)  # By their files' sizes, which are quick to compare.
    rig = stored.rig(stored.held.STORED_ROWS)
    rig.start = Mock(side_effect=Killed)  # The migration is over by the first poll.
    with _before_each_write(lambda: states.append(stored.files())):
        rig.run()
    assert len(set(states)) >= (50 if stored.is_unkeyed else 6)

    def stop_if_proven():
        if (alike := proven.get(frozenset(_sizes(stored.path)))) and stored.files() in alike:
            raise _AlreadyProven

    for files in dict.fromkeys([states[0], *reversed(states)]):
        stored.restore(files)
        sizes = frozenset(_sizes(stored.path))
        stored.assert_whole()
        with suppress(_AlreadyProven), _before_each_write(stop_if_proven):
            stored.assert_goes_on_as_the_release_did()
        proven[sizes].add(files)


@contextmanager
def _before_each_write(watch):
    def watched(call):
        def write(*arguments, **options):
            watch()
            return call(*arguments, **options)

        return write

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)  # Only a power cut would show the difference.
        for name in ("fsync", "mkdir", "replace", "rmdir", "truncate", "unlink"):
            patch.setattr(os, name, watched(getattr(os, name)))
        yield
