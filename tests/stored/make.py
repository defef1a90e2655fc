"""Made the format-1 archives here. Run it in a checkout of that release, with this folder's path.

Add archives for each new format, and never replace one. Each holds a workspace and `facts.json`:
what the release had served, and the features that it went on to serve from that workspace.
"""

import json
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.broker.deployment import toml
from tests.command import streamfraud
from tests.daemon.payments import config, days
from tests.daemon.rig import Killed, Rig

CHANGES = {"ledger": {"segment_rows": 100}, "kafka": {"batch_records": 50}}
ROWS, LABELS = days(0, 9, per_day=120)
STORED_ROWS = 950


def backtest(path):
    files = {"rows.jsonl": ROWS[:STORED_ROWS], "labels.jsonl": LABELS}
    for name, records in files.items():
        (path.parent / name).write_text("\n".join(map(json.dumps, records)))
    keys = "".join(f"{name} = {toml(keys)}\n" for name, keys in config(**CHANGES).items())
    (path.parent / "config.toml").write_text(keys)
    words = f"backtest rows.jsonl --labels labels.jsonl --config config.toml --out {path}"
    streamfraud(*words.split(), cwd=path.parent, env={"STREAMFRAUD_SECRET": "stored"})
    (path / "report.html").unlink()
    return {}


def daemon(path):
    """Killed while it wrote one batch's journal entry, after three that no checkpoint holds."""
    rig = Rig(path, secret="stored", **CHANGES).send(LABELS, "labels")
    for first in range(0, STORED_ROWS - 150, 100):
        rig.send(ROWS[first : first + 100]).run()
    rig.send(ROWS[STORED_ROWS - 150 : STORED_ROWS + 50])

    def kill():
        if rig.offsets["transactions/0"] == STORED_ROWS:
            journal = max(path.glob("checkpoints/*.log"))
            journal.write_bytes(journal.read_bytes()[:-1000])
            raise Killed

    rig.before_commit = kill
    return rig.run().offsets


def store(make, folder):
    with TemporaryDirectory() as scratch:
        offsets = make(path := Path(scratch, "workspace"))
        rig = Rig(shutil.copytree(path, Path(scratch, "copy")), secret="stored", **CHANGES)
        rig.offsets = offsets
        rig.send(ROWS).send(LABELS, "labels").run()
        facts = {
            "offsets": offsets,
            "models": json.loads(run("models", "list", path=path)),
            "explained": [
                json.loads(run("explain", ROWS[at]["id"], path=path)) for at in (5, 700, 940)
            ],
            "later": {row["id"]: row["features"] for row in rig.decisions[::5]},
        }
        (path / "facts.json").write_text(json.dumps(facts))
        shutil.make_archive(folder / f"format-1-{make.__name__}", "zip", path)


def run(*words, path):
    return streamfraud(*words, "--workspace", path, "--json").stdout


if __name__ == "__main__":
    for make in (backtest, daemon):
        store(make, Path(sys.argv[1]))
