"""The metrics, rules and dashboards, against real Prometheus."""

import json
import re
import subprocess
from contextlib import closing
from urllib.error import URLError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml

from deploy.grafana.build import dashboards
from tests.deploy.files import DEPLOY, ROOT
from tests.harness.broker import free_ports
from tests.harness.command import COMMAND
from tests.harness.deployment import Run
from tests.harness.needs import program

REMEDY = "install Prometheus (apt install prometheus)"


def promtool(*arguments, **options):
    command = [program("promtool", REMEDY), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    return done.returncode, done.stdout + done.stderr


def rules():
    groups = yaml.safe_load((DEPLOY / "prometheus/rules.yml").read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


def queries():
    for text in dashboards().values():
        for panel in json.loads(text)["panels"]:
            for target in panel["targets"]:
                query = target["expr"].replace("$job", "streamfraud")
                yield re.sub(r"\$__(rate_interval|range)", "1m", query)


@pytest.mark.parametrize(
    "arguments",
    [
        "check config prometheus.yml prometheus.fleet.yml",
        "test rules rules.test.yml rules.slow.test.yml",
    ],
)
def test_promtool_passes_the_config_and_the_rules_unit_tests(arguments):
    code, output = promtool(*arguments.split(), cwd=DEPLOY / "prometheus")
    assert code == 0, output


def test_each_rule_has_a_unit_test_and_a_runbook_entry():
    tests = "".join(path.read_text() for path in DEPLOY.glob("prometheus/*.test.yml"))
    runbook = (ROOT / "docs/alerts.md").read_text()
    for rule in rules():
        assert rule["alert"] in tests and f"## {rule['alert']}\n" in runbook
        assert rule["annotations"]["runbook"] == f"docs/alerts.md#{rule['alert'].lower()}"


def test_the_dashboards_are_what_the_sdk_builds():
    for name, text in dashboards().items():
        assert json.loads((DEPLOY / "grafana/dashboards" / name).read_text()) == json.loads(text)


def test_every_dashboard_query_returns_data_from_the_running_product(tmp_path):
    ours, theirs, http, console = free_ports(4)
    for name in ("prometheus.yml", "rules.yml", "targets.yml"):
        text = (DEPLOY / "prometheus" / name).read_text().replace("8090", str(console))
        (tmp_path / name).write_text(text.replace("9464", str(ours)).replace(": 5s", ": 1s"))
    server = [program("prometheus", REMEDY), f"--web.listen-address=127.0.0.1:{theirs}"]
    server += [f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/data"]
    demo = [*COMMAND, "demo", "--serve", "--port", str(ours), "--out", tmp_path / "workspace"]
    demo += ["--fast", "--http-port", str(http), "--console-port", str(console)]
    [curl] = re.findall(r"^curl .*?'$", (ROOT / "README.md").read_text(), re.MULTILINE | re.DOTALL)
    opener = build_opener(ProxyHandler({}))

    def has_data(query):
        asked = subprocess.check_output(["sh", "-c", curl.replace("8080", str(http))])
        assert json.loads(asked)["score"] is not None
        url = f"http://127.0.0.1:{theirs}/api/v1/query?{urlencode({'query': query})}"
        try:
            with opener.open(url) as response:
                return any(s["value"][1] != "NaN" for s in json.load(response)["data"]["result"])
        except URLError:
            return False

    with (
        closing(Run(demo, tmp_path / "a.log")) as product,
        closing(Run(server, tmp_path / "b.log")),
    ):
        product.wait_for("champion")
        for query in queries():
            product.until(lambda query=query: has_data(query), query, every_s=1)
        with opener.open(f"http://127.0.0.1:{ours}/metrics") as response:
            metrics = response.read().decode()
        with opener.open(f"http://127.0.0.1:{console}/metrics") as response:
            consoles = response.read().decode()
        product.stop()

    assert promtool("check", "metrics", input=metrics + consoles) == (0, "")
    for query in [*(rule["expr"] for rule in rules()), *queries()]:
        assert all(n in metrics + consoles for n in re.findall(r"streamfraud_\w+", query))
    documented = (ROOT / "docs/monitoring.md").read_text()
    names = re.findall(r"# TYPE streamfraud_(?!process)(\w+)", metrics)
    assert [name for name in names if f"`{name}`" not in documented] == []
