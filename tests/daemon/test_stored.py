"""Workspaces stored by earlier versions. Add one for each new format, and never replace one.

Each is what `Rig` leaves when killed after days 0 to 5, at 200 payments a day, with its decisions.
"""

import json
import shutil
from pathlib import Path

import pytest

from streamfraud_connectors.workspace import audit
from streamfraud_connectors.workspace.folder import Workspace
from tests.daemon.payments import CARD_COUNT, days
from tests.daemon.rig import Rig


@pytest.mark.parametrize("format", [1])
def test_a_stored_workspace_opens_whole_and_goes_on(format, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(f"format-{format}.zip"), tmp_path)
    stored, workspace = json.loads((tmp_path / "served.json").read_text()), Workspace(tmp_path)
    assert [workspace.models.load(id).card.id for id in workspace.models.cards] == stored["models"]
    for id, score in stored["scores"].items():
        facts = audit.explain(workspace, id)
        assert facts["score"] == score == pytest.approx(facts["recomputed"]["score"])

    rig, (rows, labels) = Rig(tmp_path, secret="stored"), days(0, 9, per_day=200)
    rig.offsets = stored["offsets"]
    rig.send(rows).send(labels, "labels").run()
    assert rig.column("id") == [row["id"] for row in rows[1200:]]
    assert rig.column(CARD_COUNT)[-1] == sum(row["card"] == rows[-1]["card"] for row in rows)
    assert rig.outcomes and set(rig.outcomes) <= {"passed", "rejected"}
