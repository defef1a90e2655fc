"""A log in a real folder, against a dict."""

import numpy as np
import pytest

from streamfraud.ledger import index
from streamfraud.ledger.log import Log
from streamfraud_connectors.workspace.segments import SegmentFolder

RECORD = np.dtype([("key", "u8"), ("time", "i8")])


@pytest.mark.parametrize("retained", [60, 10_000])
@pytest.mark.parametrize("seed", range(2))
def test_a_key_leads_to_its_newest_record_through_merges_and_restarts(
    seed, retained, tmp_path, monkeypatch
):
    monkeypatch.setattr(index, "_PART_ROWS", 16)
    rng, store, newest = np.random.default_rng(seed), SegmentFolder(tmp_path), {}
    keys, log = rng.integers(1, 2**64, 600, "u8"), Log("rows", RECORD, store, hashed=True)
    store.holding = True
    for turn in range(90):
        records = np.zeros(rng.integers(1, 20), RECORD)
        records["key"] = rng.choice(keys, len(records))
        records["time"] = log.stop + np.arange(len(records))
        newest |= dict(records.tolist())
        log.append(records)
        if turn % 10:
            store.flush()
            log.seal()
        log.forget_while(lambda segment, log=log: segment.stop < log.stop - retained)

        positions = log.find(keys)
        expected = [at if (at := newest.get(key, -1)) >= log.first else -1 for key in keys.tolist()]
        assert positions.tolist() == expected
        assert np.array_equal(log.take(positions[positions >= 0])["key"], keys[positions >= 0])
        if turn % 7 == 0:
            store.flush()
            store.keep_only(set(log.names))
            state, store = log.state(), SegmentFolder(tmp_path)
            store.holding, log = True, Log("rows", RECORD, store, hashed=True)
            log.restore(state)
    assert len(log.index.runs) <= 12
    assert retained < 100 or (len(log.segments), log.index.runs[0].level) == (81, 2)
