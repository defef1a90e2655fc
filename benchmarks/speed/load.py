"""An open-loop load from vegeta: each request goes when it is due, whatever became of the last."""

import io
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import pandas as pd

from streamfraud.primitives.compiled import Array

_MEMORY = Path("/dev/shm")  # On the disk, the load's own files would delay the journal's syncs.


def send(port: int, bodies: Sequence[bytes], rate: int) -> tuple[Array, Array]:
    """When each was sent, and its milliseconds: infinite if it got no decision."""
    with TemporaryDirectory(dir=_MEMORY if _MEMORY.exists() else None) as folder:
        return _send(port, bodies, rate, Path(folder))


def _send(port: int, bodies: Sequence[bytes], rate: int, folder: Path) -> tuple[Array, Array]:
    targets, results = folder / "targets.json", folder / "results.bin"
    request = {"method": "POST", "url": f"http://127.0.0.1:{port}/v1/decisions"}
    request |= {"header": {"Content-Type": ["application/json"]}}
    targets.write_bytes(
        b"".join(msgspec.json.encode(request | {"body": b}) + b"\n" for b in bodies)
    )
    options = ["-format=json", f"-targets={targets}", f"-output={results}", "-max-body=0"]
    options += [f"-rate={rate}", f"-duration={len(bodies) // rate}s", "-max-connections=500"]
    subprocess.run(["vegeta", "-cpus=1", "attack", *options], check=True)
    lines = subprocess.check_output(["vegeta", "encode", "-to=csv", results])
    sent, status, latency = pd.read_csv(io.BytesIO(lines), header=None, usecols=range(3)).T.values
    return sent / 1e9, np.where(status == 200, latency / 1e6, np.inf)


def percentiles(ms: Array, *which: float) -> list[float]:
    return list(np.percentile(ms, which, method="inverted_cdf").round(1))
