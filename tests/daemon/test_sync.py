import fcntl
import sys

from streamfraud_connectors.workspace import archive, journal


def test_on_macos_every_sync_reaches_the_drive(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: asked.append(command))
    with archive.atomic(tmp_path / "file") as file:
        file.write(b"x")
    journal.append(tmp_path / "journal", None, None, None)
    assert asked == [51] * 3  # The file, its folder and the journal.
