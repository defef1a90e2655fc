import tomllib

import numpy as np
import pytest

from streamfraud.autoconfig.draft import draft
from streamfraud.errors import UserError
from streamfraud_connectors.files.formats import Source
from tests.needs import data
from tests.streams import simulated


def inferred(path, labels=None, **chosen):
    found = draft(Source(path), labels, chosen)
    return tomllib.loads(found.toml), " ".join(found.warnings)


def test_the_handbook_stream():
    config, warnings = inferred(data("handbook.parquet"))
    assert config["schema"] == {
        "id": "TRANSACTION_ID",
        "time": "TX_DATETIME",
        "label": "TX_FRAUD",
        "amount": "TX_AMOUNT",
        "entities": {"customer": "CUSTOMER_ID", "terminal": "TERMINAL_ID"},
    }
    assert "'TX_FRAUD_SCENARIO': it gives the label away" in warnings
    assert "window" not in config and config["training"]["every"] == "7d"


def test_the_ulb_payments():
    config, warnings = inferred(data("ulb.parquet"))
    assert [config["schema"][key] for key in ("time", "amount", "label")] == [
        "Time",
        "Amount",
        "Class",
    ]
    assert len(config["schema"]["numeric"]) == 28 and not warnings
    assert (config["window"]["span"], config["labels"]["maturity"]) == ("1d", "1h")


def test_an_export_with_awkward_columns(tmp_path):
    rows, rng = simulated(20, per_day=200), np.random.default_rng(0)
    rows = rows.rename(columns={"channel": 'the "channel"\n[x]', "card": "Pan"}).assign(
        Pan=4111_0000_0000_0000 + rows["card"].str[1:].astype(int),
        time=rows["time"].dt.as_unit("ms").astype("int64"),
        mcc=rng.choice([5411, 7995], len(rows)),
        risk_score=rng.random(len(rows)),
        status=np.where(rows["fraud"], "disputed", rng.choice(["paid", "settled"], len(rows))),
        row=range(len(rows)),
        currency="EUR",
    )
    rows.to_csv(tmp_path / "export.csv", index=False, sep=";", decimal=",")
    config, warnings = inferred(tmp_path / "export.csv")
    assert config["schema"] == {
        "id": "id",
        "time": "time",
        "time_unit": "ms",
        "label": "fraud",
        "amount": "amount",
        "incumbent": "risk_score",
        "numeric": ["km_from_home"],
        "categorical": ['the "channel"\n[x]', "category", "mcc"],
        "entities": {"pan": "Pan", "terminal": "terminal"},
    }
    assert "'reported'" in warnings and "'status'" in warnings


def test_a_chargeback_file_sets_the_maturity_and_exposes_a_leak(tmp_path):
    rows = simulated(20, per_day=200)
    rows.drop(columns="reported").to_csv(tmp_path / "payments.csv", index=False)
    rows[["id", "reported"]].dropna().to_csv(tmp_path / "chargebacks.csv", index=False)
    config, warnings = inferred(tmp_path / "payments.csv", tmp_path / "chargebacks.csv")
    assert config["labels"]["maturity"] == "3d" and "label" not in config["schema"]
    assert "'fraud': it gives the label away" in warnings


def test_without_a_time_it_asks_for_one(tmp_path):
    (tmp_path / "a.csv").write_text("step,amount,fraud\n1,5,0\n2,6,1\n")
    with pytest.raises(UserError, match="--time"):
        inferred(tmp_path / "a.csv")
    assert inferred(tmp_path / "a.csv", time="STEP")[0]["schema"]["time"] == "step"
