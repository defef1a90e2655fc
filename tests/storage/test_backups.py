"""`backup`, beside a running daemon and through kills, and restoring what it made."""

import shutil
from contextlib import suppress
from itertools import count
from threading import Event, Thread

import pytest

from streamfraud.cli.subjects import forget
from streamfraud.console.users import Users
from streamfraud.errors import CorruptError, UserError
from streamfraud.host import Disk, host
from streamfraud.storage.backups import back_up, end_backup
from streamfraud.storage.snapshots import WorkspaceFiles
from streamfraud.storage.workspace import Workspace, locked
from tests.harness import payments
from tests.harness.command import streamfraud
from tests.harness.rig import Rig
from tests.harness.traces import signs, traces

RULES = [{"name": "blocked", "when": "in_list('blocked', card)", "action": "decline"}]
SMALL = {"ledger": {"segment_rows": 100}, "workspace": {"checkpoint_batches": 3}}


def rig_with_rows(folder, count=250):
    rig = Rig(folder, **payments.UNTRAINED, ledger={"segment_rows": 100})
    return rig.send(payments.days(0, 1)[0][:count]).run()


def test_a_backup_made_under_load_restores_every_answer_but_no_one_forgotten(serve, tmp_path):
    small = {**SMALL, "workspace": SMALL["workspace"] | {"path": tmp_path / "workspace"}}
    daemon, rows = serve(rules=RULES, **small).answering(), payments.days(0, 1)[0]
    answers = [a for at in range(0, 500, 20) for a in daemon.decide(rows[at : at + 20])]
    assert daemon.ask("PUT", "/v1/lists/blocked", {"values": ["stolen"]})[0] == 200
    Users(daemon.workspace).add("ana", "admin", "a long password", "test")
    assert daemon.metric("backup_timestamp_seconds") == 0

    def pay():
        for number in count():
            daemon.decide(payments.payment(f"load-{number}", payments.DAY + number))
            if done.wait(0.01):
                return

    done, backup, offsite = Event(), tmp_path / "backup", tmp_path / "offsite"
    (load := Thread(target=pay)).start()
    try:
        shown = streamfraud("backup", backup, "--config", daemon.config).stdout
    finally:
        done.set()
        load.join()
    assert "has been checked" in " ".join(shown.split())
    assert daemon.metric("backup_timestamp_seconds") > 0
    shutil.copytree(backup, offsite)

    card = rows[0]["card"]
    theirs = signs(
        [row["id"] for row in rows if row["card"] == card and len(row["id"]) > 5], card=card
    )
    assert traces(backup, theirs)
    forget(Workspace(daemon.workspace), "card", [card])
    assert not traces(backup, theirs) and not traces(daemon.workspace, theirs)
    daemon.kill()

    # The runbook's steps, with a copy that `forget` could not reach.
    shutil.copytree(daemon.workspace / "forgotten", offsite / "forgotten")
    shutil.rmtree(daemon.workspace)
    shutil.copytree(offsite, daemon.workspace)
    daemon = serve(rules=RULES, **small).answering()
    assert daemon.events("repeated erasures")[0]["requests"] == 1
    kept = [(row, answer) for row, answer in zip(rows, answers, strict=True) if row["card"] != card]
    assert daemon.decide([row for row, _ in kept]) == [answer for _, answer in kept]
    assert daemon.ask("GET", f"/v1/decisions/{rows[0]['id']}")[0] == 404
    assert daemon.decide(payments.payment("next", payments.DAY, card="stolen"))["rule"] == "blocked"
    daemon.stop()
    assert not traces(daemon.workspace, theirs)
    assert Users(daemon.workspace).sign_in("ana", "a long password")


def test_a_second_backup_copies_only_what_is_new_or_has_rotted(tmp_path):
    rig, backup = rig_with_rows(tmp_path / "live"), tmp_path / "backup"
    first = back_up(rig.path, backup)
    assert (first.decisions, first.files_copied) == (250, first.files)
    segment = min(backup.glob("ledger/*.parquet"))
    inode = segment.stat().st_ino
    rig.send(payments.days(1, 2)[0][:10]).run()
    second = back_up(rig.path, backup)
    assert second.decisions == 260 and segment.stat().st_ino == inode
    assert 0 < second.files_copied < first.files
    whole = segment.read_bytes()
    segment.write_bytes(whole[::-1])
    back_up(rig.path, backup)
    assert segment.read_bytes() == whole


@pytest.mark.parametrize("pattern", ["ledger/*.parquet", "ledger/*.keys", "checkpoints/*.npz"])
def test_a_damaged_file_does_not_replace_a_good_backup(tmp_path, pattern):
    rig, backup = rig_with_rows(tmp_path / "live"), tmp_path / "backup"
    back_up(rig.path, backup)
    good, damaged = WorkspaceFiles(backup).digests(), min(rig.path.glob(pattern))
    data = bytearray(damaged.read_bytes())
    data[200:204] = bytes(byte ^ 0xFF for byte in data[200:204])
    damaged.write_bytes(data)
    with pytest.raises(CorruptError, match=f"{damaged.name} is damaged"):
        back_up(rig.path, backup)
    assert WorkspaceFiles(backup).digests() == good


@pytest.mark.parametrize("folder", ["ledger", "checkpoints"])
def test_a_workspace_that_has_lost_files_does_not_delete_them_from_its_backup(tmp_path, folder):
    rig_with_rows(workspace := tmp_path / "workspace").node.checkpoint()
    back_up(workspace, backup := tmp_path / "backup")
    before = WorkspaceFiles(backup).digests()
    for path in (workspace / folder).iterdir():
        path.unlink()
    with pytest.raises(CorruptError, match="so the backup was not changed"):
        back_up(workspace, backup)
    assert WorkspaceFiles(backup).digests() == before


def test_a_copy_keeps_no_half_written_file(tmp_path):
    rig_with_rows(workspace := tmp_path / "workspace")
    back_up(workspace, backup := tmp_path / "backup")
    (half := backup / "checkpoints" / "000000000009.npz.partial").write_bytes(b"of a customer")
    back_up(workspace, backup)
    assert not half.exists()


def test_a_kill_at_any_rename_or_deletion_leaves_the_old_backup_or_the_new(tmp_path):
    class Dying(Disk):
        def __init__(self, calls):
            self.calls = calls

        def sync(self, descriptor):
            pass

        def replace(self, *paths):
            self.live()
            super().replace(*paths)

        def unlink(self, *arguments, **options):
            self.live()
            super().unlink(*arguments, **options)

        def live(self):
            self.calls -= 1
            if self.calls < 0:
                raise KeyboardInterrupt

    rig, backup, seen = rig_with_rows(tmp_path / "live"), tmp_path / "backup", []
    back_up(rig.path, backup)
    shutil.copytree(backup, tmp_path / "old")
    rig.send(payments.days(1, 2)[0][:150]).run()
    for calls in count():
        shutil.rmtree(backup)
        shutil.copytree(tmp_path / "old", backup)
        with host.using(host.clock, Dying(calls), host.spawner), suppress(KeyboardInterrupt):
            back_up(rig.path, backup)
            break
        with locked(backup):
            seen.append(Workspace(backup).snapshot().ledger.rows.stop)
    assert seen == sorted(seen) and set(seen) == {250, 400}


def test_it_writes_over_nothing_but_its_own_backup(tmp_path):
    rig, other = rig_with_rows(tmp_path / "live", 5), rig_with_rows(tmp_path / "other", 5)
    back_up(other.path, theirs := tmp_path / "theirs")
    back_up(rig.path, restored := tmp_path / "restored")
    end_backup(restored)
    for folder, cause in [
        (theirs, "another workspace"),
        (restored, "a daemon has run"),
        (other.path, "not a backup"),
        (rig.path / "inner", "within the workspace"),
    ]:
        with pytest.raises(UserError, match=cause):
            back_up(rig.path, folder)
