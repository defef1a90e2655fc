"""`streamfraud check`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamfraud.cli.logs import start_logging
from streamfraud.cli.options import (
    Config,
    Json,
)
from streamfraud.cli.terminal import (
    format_value,
    print_json,
    print_table,
    results,
)
from streamfraud.errors import UserError

if TYPE_CHECKING:
    from streamfraud.config import Settings
    from streamfraud_connectors.kafka.clients import Clients
    from streamfraud_connectors.kafka.survey import Finding

app = typer.Typer()

_LEAST_MESSAGE_BYTES = 2048  # A decision with its reasons, or a dead letter's headers.


@app.command()
def check(
    config: Config,
    sample: Annotated[
        int, typer.Option(min=1, max=100_000, help="Newest records to read from each input topic.")
    ] = 1000,
    as_json: Json = False,
    no_kafka: Annotated[
        bool, typer.Option("--no-kafka", help="Check only what `serve` needs.")
    ] = False,
) -> None:
    """Test the secrets, topics, records and workspace that a daemon would use. Changes nothing."""
    from streamfraud.cli import config_impact
    from streamfraud.console.checks import console_warnings
    from streamfraud.storage.config_file import read_settings
    from streamfraud.storage.credentials import Secrets
    from streamfraud.storage.lists import read_lists
    from streamfraud.storage.manifest import has_manifest
    from streamfraud.storage.models import ModelFolder
    from streamfraud.storage.secret import secret_for
    from streamfraud.storage.workspace import Workspace, check_compatible
    from streamfraud_connectors.webhooks.receiver import open_processors

    start_logging()
    settings = read_settings(config)
    try:
        webhooks = open_processors(settings, Secrets())
    except UserError as error:
        if as_json:
            problems = str(error).splitlines()
            print_json({"topics": [], "warnings": [], "problems": problems, "changes": []})
        raise
    for name in () if as_json else webhooks:
        mode = getattr(settings, name).mode
        results.print(f"/v1/webhooks/{name} has its secrets, and takes {mode} events.")
    # A config with webhooks and no [kafka] table is for `serve`.
    has_kafka = not no_kafka and (not webhooks or "kafka" in settings.model_fields_set)
    findings, fleet, secret = _kafka(settings, sample, as_json) if has_kafka else ([], None, "")
    # A problem would keep the daemon from working. A warning would not.
    problems = [problem for finding in findings if (problem := _problem(finding))] + (fleet or [])
    warnings = [warning for finding in findings for warning in _warnings(finding)]
    path, changes = Path(settings.workspace.path), []
    try:
        # A fleet's worker has no workspace, and must not get a secret of its own.
        if fleet is None or has_manifest(path) or (path / "lists").exists():
            secret = secret_for(path)
        settings = check_compatible(path, settings, secret)
        if (champion := ModelFolder(path / "models").champion()) and findings:
            grave, slight = config_impact.gaps(findings[0], settings, champion)
            problems, warnings = problems + grave, warnings + slight
        warnings += console_warnings(settings)
        warnings += [
            f"the list {name} is empty"
            for name, codes in read_lists(settings, secret).items()
            if not len(codes)
        ]
        if has_manifest(path):
            changes = [*config_impact.changes(Workspace(path).settings, settings, champion, secret)]
    except UserError as error:
        problems.append(str(error))

    if as_json:
        print_json(
            {"topics": findings, "warnings": warnings, "problems": problems, "changes": changes}
        )
    else:
        if findings:
            results.print(f"Connected to Kafka by {settings.kafka.security_protocol}.\n")
            print_table(
                ["Role", "Topic", "Partitions", "Sampled", "Tombstones", "Rejected"],
                (
                    [f.role, f.topic, f.partitions, f.sampled, f.tombstones, f.rejected]
                    for f in findings
                ),
            )
        if fleet == []:
            results.print("\nThe fleet's own topics are as they should be.")
        if changes:
            results.print("\n  ".join(["\nThis config differs from the workspace's.", *changes]))
        results.print(
            "".join(f"\nWarning: {format_value(line)}" for line in warnings) or "\nNo warning."
        )
    if problems:
        raise UserError("\n".join(problems))


def _kafka(
    settings: Settings, sample: int, as_json: bool
) -> tuple[list[Finding], list[str] | None, str]:
    """Return what was found in each topic, and what `_fleet` returns."""
    from streamfraud.storage.credentials import Secrets
    from streamfraud_connectors.kafka.clients import Clients
    from streamfraud_connectors.kafka.ports import DeniedError, StreamError
    from streamfraud_connectors.kafka.rights import missing_rights
    from streamfraud_connectors.kafka.survey import survey

    clients = Clients(settings.kafka, Secrets())
    try:
        if lacking := missing_rights(settings, clients, "fleet" in settings.model_fields_set):
            if as_json:
                seen = []
                with suppress(DeniedError):
                    seen = survey(settings, clients, sample)
                print_json({"topics": seen, "warnings": [], "problems": lacking, "changes": []})
            raise UserError("\n".join(lacking))
        return survey(settings, clients, sample), *_fleet(settings, clients)
    except StreamError as error:
        raise UserError(str(error)) from None


def _fleet(settings: Settings, clients: Clients) -> tuple[list[str] | None, str]:
    """Return the fleet's problems, and its secret if that was found.

    The problems are `None` if neither the config nor Kafka speaks of a fleet.
    """
    from streamfraud_connectors.kafka.fleet.manifest import read_fleet_manifest, secret_of_fleet
    from streamfraud_connectors.kafka.fleet.topics import is_present

    admin, secret = clients.admin(), ""
    try:
        if "fleet" not in settings.model_fields_set and not (
            is_present(settings.kafka.group, clients.within(admin.list_topics))
        ):
            return None, secret
        secret = secret_of_fleet(settings, clients)
        read_fleet_manifest(settings, clients, secret)
    except UserError as error:
        return str(error).splitlines(), secret
    finally:
        clients.close(admin)
    return [], secret


def _problem(finding: Finding) -> str | None:
    if finding.role == "transactions" and finding.partitions is None:
        return f"the topic {finding.topic} (kafka.transactions) does not exist"
    size = finding.limits.message_bytes
    if finding.role in ("scores", "dead_letters") and size < _LEAST_MESSAGE_BYTES:
        return f"{finding.topic} has max.message.bytes={size}; it needs {_LEAST_MESSAGE_BYTES}"
    if 0 < finding.rejected == finding.sampled - finding.tombstones:
        cause = finding.rejections[0].reason
        return f"every record sampled from {finding.topic} would be rejected: {cause}"
    usable = finding.sampled - finding.tombstones - finding.rejected
    if finding.role == "transactions" and 0 < finding.skipped == usable:
        return (
            f"schema.where leaves out every record sampled from {finding.topic}; null is not true"
        )
    return None


def _topic_warnings(finding: Finding) -> Iterator[str]:
    from streamfraud_connectors.kafka.topic_admin import TopicLimits

    topic, limits = finding.topic, finding.limits
    if finding.empty:
        yield f"{finding.empty:,} of {topic} have only an id and a time"
    for name, count in finding.bad.items():
        yield f"{count:,} of {topic} have a bad value in {name}, which leaves a field missing"
    if finding.held_back:
        yield f"{finding.held_back:,} records of {topic} wait behind a producer's open transaction"
    if finding.role == "dead_letters" and limits.message_bytes < TopicLimits().message_bytes:
        yield f"{topic} has max.message.bytes={limits.message_bytes}; dead letters are cut to fit"
    if finding.role == "dead_letters" and limits.compacted:
        yield f"{topic} is compacted, so dead letters are keyed by their origin"
    if finding.role in ("transactions", "labels") and limits.compacted:
        yield f"{topic} is compacted, so Kafka may drop records before they are read"


def _warnings(finding: Finding) -> list[str]:
    topic = finding.topic
    if finding.partitions is None:
        return [f"{topic} does not exist; `run` creates it only at its first start"]
    return [
        *_topic_warnings(finding),
        *(
            f"{r.records:,} of {topic} would be rejected, as at partition {r.partition},"
            f" offset {r.offset}: {r.reason}"
            for r in finding.rejections
        ),
        *(f"no record sampled from {topic} has {name}; is it misspelt?" for name in finding.absent),
    ]
