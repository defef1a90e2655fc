"""Schemathesis makes requests from a daemon's own description, and holds the answers to it."""

import subprocess
import sys

from tests.harness import payments


def test_the_api_keeps_to_its_description(serve, tmp_path):
    daemon = serve(env={"STREAMFRAUD_ADMIN_TOKEN": "token"}, **payments.UNTRAINED).answering()
    daemon.decide(payments.payment("0"))
    command = [sys.executable, "-m", "schemathesis.cli", "run", "--no-color", "--seed=1"]
    command += ["--max-examples=15", "--header=Authorization: Bearer token"]
    # A description cannot say which texts this config reads as a time, or as a number.
    command += ["--exclude-checks=positive_data_acceptance,negative_data_rejection"]
    command += ["--suppress-health-check=all", f"http://127.0.0.1:{daemon.port}/openapi.json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    daemon.stop()
