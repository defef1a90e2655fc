"""The records, routes, metrics and settings that the manual lists are those of the product."""

import re
from typing import get_args

import pytest
from prometheus_client.parser import text_string_to_metric_families

from streamfraud.config import Settings
from streamfraud.config.section import Section
from streamfraud.storage.credentials import Secrets
from streamfraud_connectors.kafka.outputs import dead_letter_record
from streamfraud_connectors.kafka.ports import DeadLetter
from streamfraud_connectors.kafka.topic_admin import TopicLimits
from tests.docs.manual import PAGES, quoted, table
from tests.harness.payments import DAY, payment

RECORDS = dict(table("kafka.md", "Topic"))
DECISION = {name.strip("`"): meaning for name, meaning in table("kafka.md", "Field")}


def keys_in(text):
    """Returns the keys of each object that the text spells as `{"a", "b"}`."""
    return [re.findall(r'"(\w+)"', code) for code in quoted(text) if code.startswith("{")]


def test_a_daemon_has_the_documented_records_routes_and_metrics(trained, serve):
    rule = {"name": "blocked", "when": "in_list('blocked', card)", "action": "decline"}
    daemon = serve(rules=[rule], ledger={"segment_rows": 1000}).answering()
    known = "4111000000000001"
    decision = daemon.decide(payment("large", 8 * DAY, amount=900, channel="web", card=known))
    assert list(decision) == list(DECISION)
    assert [list(decision["reasons"][0])] == keys_in(DECISION["reasons"])

    routes = {
        (method, path)
        for route, _ in table("checkout.md", "Route")
        for method in re.findall(r"[A-Z]+", route)
        for path in re.findall(r"/[^`]+", route)
    }
    paths = daemon.ask("GET", "/openapi.json")[1]["paths"]
    described = {(method.upper(), path) for path in paths for method in paths[path]}
    assert described <= routes
    assert [route for route in routes - described if daemon.ask(*route)[0] != 200] == []
    assert {daemon.get(path.strip("`"))[0] for path, _ in table("monitoring.md", "Path")} == {200}

    documented = {
        f"streamfraud_{name}": set(quoted(labels))
        for names, labels, _ in table("monitoring.md", "Name")
        for name in quoted(names)
    }
    daemon.reaches("inline_decisions_total", 1)
    served = {}
    for family in text_string_to_metric_families(daemon.get("/metrics")[1]):
        if "process_" not in family.name:
            name = family.name + "_total" * (family.type == "counter")
            served[name] = {label for sample in family.samples for label in sample.labels}
    assert served.keys() == documented.keys()
    # A metric that has no series yet shows no labels.
    assert {n: labels for n, labels in served.items() if labels and labels != documented[n]} == {}


def test_a_dead_letter_has_the_documented_headers():
    letter = DeadLetter(origin="payments/0", offset=7, key=None, value=b"x" * 10**6, reason="long")
    headers = dead_letter_record(letter, "dead", 1, TopicLimits())[-1]
    documented = [code for code in quoted(RECORDS["Dead letters"]) if code.isidentifier()]
    assert [name for name, _ in headers] == documented


def test_the_secrets_are_the_documented_ones():
    documented = {name.strip("`") for name, _ in table("configuration.md", "Variable")}
    read = {f"STREAMFRAUD_{name.upper()}" for name in Secrets.model_fields}
    assert read == documented | {f"{name}_FILE" for name in documented}


def test_the_settings_are_the_documented_ones():
    keys = {
        f"{field.alias or name}.{key}"
        for name, field in Settings.model_fields.items()
        for section in [*get_args(field.annotation), field.annotation][:1]
        if issubclass(section, Section)
        for key in section.model_fields
    }
    sections = "|".join({key.partition(".")[0] for key in keys})
    is_key = re.compile(rf"({sections})\.(?!json$|toml$|sqlite$)\w+").fullmatch
    named = {code for path in PAGES for code in quoted(path.read_text()) if is_key(code)}
    assert len(keys) > 50 and named == keys


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [heading.replace(" ", "-") for heading in headings]
