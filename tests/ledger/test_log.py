"""A log on a real shelf, against a dict."""

import numpy as np
import pytest

from streamfraud.ledger import index
from streamfraud.ledger.log import Log
from streamfraud_connectors.workspace.segments import FolderShelf

RECORD = np.dtype([("key", "u8"), ("time", "i8")])


@pytest.mark.parametrize("retained", [60, 10_000])
@pytest.mark.parametrize("seed", range(2))
def test_a_key_leads_to_its_newest_record_through_merges_and_restarts(
    seed, retained, tmp_path, monkeypatch
):
    monkeypatch.setattr(index, "_PART_ROWS", 16)
    rng, shelf, newest = np.random.default_rng(seed), FolderShelf(tmp_path), {}
    keys, log = rng.integers(1, 2**64, 600, "u8"), Log("rows", RECORD, shelf, hashed=True)
    shelf.holding = True
    for turn in range(90):
        records = np.zeros(rng.integers(1, 20), RECORD)
        records["key"] = rng.choice(keys, len(records))
        records["time"] = log.stop + np.arange(len(records))
        newest |= dict(records.tolist())
        log.append(records)
        if turn % 10:
            shelf.flush()
            log.seal()
        log.forget_while(lambda segment, log=log: segment.stop < log.stop - retained)

        positions = log.find(keys)
        expected = [at if (at := newest.get(key, -1)) >= log.first else -1 for key in keys.tolist()]
        assert positions.tolist() == expected
        assert np.array_equal(log.take(positions[positions >= 0])["key"], keys[positions >= 0])
        if turn % 7 == 0:
            shelf.flush()
            shelf.keep_only(set(log.names))
            state, shelf = log.state(), FolderShelf(tmp_path)
            shelf.holding, log = True, Log("rows", RECORD, shelf, hashed=True)
            log.restore(state)
    assert len(log.index.runs) <= 12
    assert retained < 100 or (len(log.segments), log.index.runs[0].level) == (81, 2)
