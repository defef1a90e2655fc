"""Schemathesis makes requests from a daemon's own description, and holds the answers to it."""

import os
import subprocess
import sys
from pathlib import Path

from tests.harness import payments

HOOKS = Path(payments.__file__).with_name("schemathesis_hooks.py")


def test_the_api_keeps_to_its_description(serve, tmp_path):
    daemon = serve(env={"STREAMFRAUD_ADMIN_TOKEN": "token"}, **payments.UNTRAINED).answering()
    daemon.decide(payments.payment("0"))
    command = [sys.executable, "-m", "schemathesis.cli", "run", "--no-color", "--seed=1"]
    command += ["--max-examples=15", "--header=Authorization: Bearer token"]
    command += ["--suppress-health-check=all", f"http://127.0.0.1:{daemon.port}/openapi.json"]
    env = os.environ | {"SCHEMATHESIS_HOOKS": str(HOOKS)}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    daemon.stop()
