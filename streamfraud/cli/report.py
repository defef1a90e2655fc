"""`streamfraud report`."""

from pathlib import Path
from typing import Any

import msgspec

from streamfraud.cli.terminal import results
from streamfraud.errors import CorruptError, UserError
from streamfraud.report.page import write_report
from streamfraud.report.results import REPORT, SUMMARY
from streamfraud.report.summary import summarise_live
from streamfraud_connectors.workspace.folder import Workspace


def report(folder: Path, out: Path | None) -> None:
    workspace, page = Workspace(folder), out or folder / REPORT
    if page.is_dir() or not page.parent.is_dir():
        raise UserError(f"cannot write {page}: --out takes a file's name, in a folder that exists")
    engine, summary = workspace.snapshot(), _stored_summary(folder / SUMMARY)
    # A backtest's summary knows labels that were not yet due, so it stands until a daemon goes on.
    if summary.get("transactions") != engine.learner.ledger.rows.stop:
        summary = summarise_live(engine, workspace.settings, list(workspace.models.cards.values()))
    write_report(summary, workspace.settings, page)
    results.print(f"The report is in {page}")


def _stored_summary(path: Path) -> dict[str, Any]:
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, Any]) if path.exists() else {}
    except msgspec.DecodeError as error:
        raise CorruptError(f"{path} is damaged ({error}); delete it to use the ledger") from None
