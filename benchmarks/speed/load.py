"""An open-loop load from vegeta: each request goes when it is due, whatever became of the last."""

import io
import subprocess
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import pandas as pd

from streamfraud.primitives.compiled import Array

_SEQUENCE = 8  # The column of vegeta's results that has each request's number.
_MEMORY = Path("/dev/shm")  # On the disk, the load's own files would delay the journal's syncs.


def send(
    port: int, bodies: Sequence[bytes], rate: int, routes: Sequence[str] = ("decisions",)
) -> tuple[Array, Array]:
    """Sends the bodies to the `routes` in turn.

    Returns when each was sent, and its milliseconds, which are infinite if it was not accepted.
    """
    request = {"method": "POST", "header": {"Content-Type": ["application/json"]}}
    targets = [
        msgspec.json.encode(request | {"url": f"http://127.0.0.1:{port}/v1/{route}", "body": body})
        for body, route in zip(bodies, cycle(routes))
    ]
    with TemporaryDirectory(dir=_MEMORY if _MEMORY.exists() else None) as folder:
        return _send(targets, rate, Path(folder))


def _send(requests: list[bytes], rate: int, folder: Path) -> tuple[Array, Array]:
    targets, results = folder / "targets.json", folder / "results.bin"
    targets.write_bytes(b"".join(request + b"\n" for request in requests))
    options = ["-format=json", f"-targets={targets}", f"-output={results}", "-max-body=0"]
    options += [f"-rate={rate}", f"-duration={len(requests) // rate}s", "-max-connections=500"]
    subprocess.run(["vegeta", "-cpus=1", "attack", *options], check=True)
    lines = subprocess.check_output(["vegeta", "encode", "-to=csv", results])
    table = pd.read_csv(io.BytesIO(lines), header=None, usecols=[0, 1, 2, _SEQUENCE])
    sent, status, latency, _ = table.sort_values(_SEQUENCE).T.values
    return sent / 1e9, np.where(status // 100 == 2, latency / 1e6, np.inf)


def percentiles(ms: Array, *which: float) -> list[float]:
    return list(np.percentile(ms, which, method="inverted_cdf").round(1))
