import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import distributions

from packaging.requirements import Requirement

from tests.deploy.files import DOCKERFILE, ROOT


def _lend_kernels(site):
    """Copies the checkout's compiled kernels, which would take a minute to compile again.

    numba uses them only if the source file has the same time and size.
    """
    for compiled in (ROOT / "streamfraud").rglob("*.nb[ic]"):
        source = compiled.parent.with_name(compiled.name.partition(".")[0] + ".py")
        if (installed := site / source.relative_to(ROOT)).exists():
            shutil.copystat(source, installed)
            (folder := installed.with_name("__pycache__")).mkdir(exist_ok=True)
            shutil.copy(compiled, folder)


def test_the_demo_runs_from_what_the_dockerfile_copies_and_installs(tmp_path):
    (source := tmp_path / "source").mkdir()
    site = tmp_path / "site"
    for *names, target in (line.split() for line in DOCKERFILE["COPY"] if "--from" not in line):
        for name in names:
            if (ROOT / name).is_dir():
                ignore = shutil.ignore_patterns("__pycache__")
                shutil.copytree(ROOT / name, source / target, ignore=ignore)
            else:
                shutil.copy(ROOT / name, source / target)
    [wanted] = re.findall(r"pip install .*'(.*)'", "\n".join(DOCKERFILE["RUN"]))
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, wanted]
    subprocess.run(pip, cwd=source, check=True)

    [installed] = distributions(path=[str(site)])
    pulled_in = {
        needed.name
        for needed in map(Requirement, installed.requires)
        for extra in re.findall(r"[\w-]+", wanted)
        if not needed.marker or needed.marker.evaluate({"extra": extra})
    }
    assert {"kafka-python", "confluent-kafka", "fastavro", "protobuf"} <= pulled_in

    _lend_kernels(site)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    where = [sys.executable, "-c", "import streamfraud; print(streamfraud.__file__)"]
    assert subprocess.check_output(where, **options).startswith(str(site))
    shown = subprocess.check_output([site / "bin/streamfraud", "demo", "--out", "demo"], **options)

    for folder in ("streamfraud/console/static", "streamfraud/console/templates"):
        assert all((site / folder / file.name).exists() for file in (ROOT / folder).iterdir())
    before, after = (
        [line.count("#") for line in part.splitlines() if line.startswith("day")]
        for part in shown.split("change their ways")
    )
    assert min(before[-5:-1]) > 20 and after[0] < 10 and after[-1] > 20
    assert "card testing: spotted after" in shown and shown.count("Attack at") == 1
    assert "(drift)" in shown and "won a race of 16" in shown
    assert "frauds caught" in (tmp_path / "demo/report.html").read_text()
