"""The manual's examples. test_tutorial.py runs the tutorial as one script."""

import json
import re
import shlex
import tomllib
from pathlib import Path

import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

from streamfraud.cli.main import app
from streamfraud.storage.config_file import read_settings
from streamfraud_connectors.codecs.reader import Reader
from tests.docs.manual import PAGES, ROOT, blocks, page, quoted
from tests.harness import payments
from tests.harness.deployment import write_config

CARD = "4111000000000007"
# The config that the manual's examples are parts of.
BASE = {
    "schema": {
        "id": "id",
        "time": "time",
        "amount": "amount",
        "entities": {"card": "card", "ip": "ip"},
    },
    "features": {"spans": ["5m", "1d"]},
}


def examples(find):
    """Makes a case of each example that `find` takes from a page."""
    cases = [
        pytest.param(example, id=f"{path.stem}-{number}")
        for path in PAGES
        for number, example in enumerate(find(path.read_text()), 1)
    ]
    assert cases
    return pytest.mark.parametrize("example", cases)


def commands(script):
    """Returns each `streamfraud` command of a shell script, as a list of words."""
    lines = re.findall(r"(?m)(?:^|&& |\| )(?:\.venv/bin/)?streamfraud ([^|&\n]*)", script)
    return [shlex.split(line, comments=True) for line in lines]


def redirected(words):
    """Returns a command's own words, and the file of each of its redirections."""
    own = next((at for at, word in enumerate(words) if word in ("<", ">", "2>")), len(words))
    return words[:own], dict(zip(words[own::2], words[own + 1 :: 2], strict=True))


@examples(lambda text: blocks(text, "toml"))
def test_a_toml_block_is_part_of_a_config(example, tmp_path):
    keys = tomllib.loads(example)
    keys |= {name: section | keys.get(name, {}) for name, section in BASE.items()}
    assert read_settings(write_config(tmp_path / "config.toml", keys))


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.toml")), ids=lambda path: path.stem)
def test_a_sample_config_is_accepted(path):
    assert read_settings(path, needs_workspace=False)


@examples(lambda text: blocks(text, "json") + [q for q in quoted(text) if q.startswith('{"id":')])
def test_a_json_record_is_accepted(example):
    """Each of the manual's records is a label or an outcome. Payments are in `curl` commands."""
    reader = Reader(payments.settings(), "")
    read = reader.outcomes if "status" in json.loads(example) else reader.labels
    records, problems = read([example.encode()])
    assert len(records) == 1 and not problems


@examples(lambda text: blocks(text, "python"))
def test_a_python_block_runs(example, capsys):
    exec(example, {})
    assert bool(capsys.readouterr().out) == ("print(" in example)


@examples(lambda text: [words for script in blocks(text, "sh") for words in commands(script)])
def test_a_command_in_a_script_is_parsed(example, parse):
    parse(redirected(example)[0])


@examples(lambda text: commands("\n".join(quoted(text))))
def test_a_command_in_a_sentence_is_parsed(example, parse):
    """A sentence may leave out a command's required arguments."""
    try:
        parse(["1" if word in ("N", "[N]") else word for word in example])
    except typer.BadParameter as error:
        assert error.format_message().startswith("Missing")


@pytest.fixture
def parse(tmp_path, monkeypatch):
    """Parses a command line without running it, in a folder that has the files that it names."""
    monkeypatch.chdir(tmp_path)

    def parse(words):
        for word in words:
            if word in ("workspace", "DIR"):
                Path(word).mkdir()
            elif word == "FILE" or word.endswith((".csv", ".toml")):
                Path(word).touch()
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command, words = command.commands[words[0]], words[1:]
        command.make_context(command.name, words)

    return parse


def run(script):
    """Runs a script's commands in this process, and returns what each printed."""
    printed = []
    for words, files in map(redirected, commands(script)):
        typed = Path(files["<"]).read_text() if "<" in files else CARD
        done = CliRunner().invoke(app, words, input=typed, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        if ">" in files:
            Path(files[">"]).write_text(done.stdout)
        printed.append(done.stdout)
    return printed


def script_with(words, name):
    [script] = [script for script in blocks(page(name), "sh") if words in script]
    return script


def test_the_commands_on_files_and_workspaces_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows, labels = payments.days(0, 8, per_day=100, cards=20)
    table = pd.DataFrame(rows)
    table["fraud"] = table["id"].isin([label["id"] for label in labels])
    in_cents = table.assign(amount=(table["amount"] * 100).round().astype(int))
    in_cents.assign(currency=["eur", "jpy"] * 400).to_csv("payments.csv", index=False)
    run(script_with("--rate", "files.md"))
    assert read_settings(Path("config.toml")).fields.rates == {"eur": 1.08, "jpy": 0.0067}

    table.to_csv("payments.csv", index=False)
    run(script_with("init", "README.md"))
    assert json.loads(Path("workspace/summary.json").read_text())["transactions"] == len(rows)

    rule = {"name": "blocked", "when": "in_list('blocked_cards', card)", "action": "decline"}
    for name in ("trial.toml", "config.toml"):
        write_config(Path(name), tomllib.loads(Path("config.toml").read_text()) | {"rules": [rule]})
    Path("card.txt").write_text(CARD)
    Path("stolen.csv").write_text("card\n4111000000000001\n4111000000000002\n")
    shown = run(script_with("lists add", "actions.md"))[-1]
    assert re.search(r"blocked_cards\W+2\b", shown) and re.search(r"blocked_ips\W+1\b", shown)
    assert "blocked" in run(script_with("whatif", "actions.md"))[0]

    history, forgotten = run(script_with("forget", "workspace.md"))
    ids = table["id"][table["card"] == CARD]
    assert ids.iloc[-1] in history and f"{len(ids)} transactions" in forgotten
