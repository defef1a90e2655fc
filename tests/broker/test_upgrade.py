"""A fleet that the first release set up and ran, taken over by today's code."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.broker.fleet import Fleet
from tests.broker.server import CACHE
from tests.daemon.payments import CARD_COUNT, CARD_FRAUDS, DAY, config, days, payment
from tests.needs import need

RELEASE = "daf2c93"


@pytest.fixture
def released():
    """The command that runs the release's code, from this repository's history."""
    folder = CACHE / RELEASE
    packed = subprocess.run(
        ["git", "archive", RELEASE], cwd=Path(__file__).parents[2], capture_output=True
    )
    need(packed.returncode == 0, f"clone the repository with its history, for {RELEASE}")
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-x", "-C", folder], input=packed.stdout, check=True)
    paths = f"PYTHONPATH={folder}:{folder}/connectors"
    return ["env", paths, sys.executable, "-P", "-m", "streamfraud"]


def test_todays_fleet_goes_on_from_the_releases_topics_and_shuts_it_out(deploy, released):
    site = deploy(config(fleet={"partitions": 2, "snapshot_every": "2s"}), 2, Fleet)
    rows, labels = days(0, 6, per_day=300)
    subprocess.run([*released, "topics", "--config", site.config], check=True, capture_output=True)
    site.send("labels", labels)
    site.send("transactions", rows[:1400])
    worker, learner = site.worker(command=released), site.learner(command=released)
    worker.wait_for("champion")
    site.send("transactions", rows[1400:1500])
    site.settle(worker, learner=learner)
    worker.kill()
    learner.kill()

    site.send("transactions", rows[1450:])
    site.settle(worker := site.worker())  # With the model that the release's learner shared.
    learner = site.learner()
    for ids, card in [("abcd", None), (["probe"], rows[0]["card"])]:
        site.send("transactions", [payment(id, 7 * DAY, card=card) for id in ids])
        site.settle(worker, learner=learner)
    decisions = pd.DataFrame(site.decisions()).set_index("id")
    assert decisions.index.is_unique and len(decisions) == len(rows) + 5
    assert decisions.loc[[row["id"] for row in rows[1500:]], "score"].notna().all()
    own = {row["id"] for row in rows if row["card"] == rows[0]["card"]}
    frauds = own & {label["id"] for label in labels}
    found = site.features().loc["probe", [CARD_COUNT, CARD_FRAUDS]]
    assert frauds and found.tolist() == [len(own) + 1, len(frauds)]

    late = site.worker(command=released)
    assert late.exit_code() == 2 and "The fleet has format" in late.output
