"""A small export, and what `init`, a backtest's reader and the daemon's reader make of it."""

import json
import tomllib

import numpy as np
import pandas as pd
import pyarrow as pa
from typer.testing import CliRunner

from streamfraud.cli.main import app
from streamfraud.config import Settings
from streamfraud_connectors.codecs.reader import Reader
from streamfraud_connectors.files.history import open_history
from tests.harness.planned import as_batch

N = np.arange(240)
WHO = N * 7 % 40
TIMES = pd.Series(pd.Timestamp("2025-01-13 07:15", tz="UTC") + pd.to_timedelta(N * 997, "min"))
CENTS = N * 3719 % 15_000 + 601


def stamps(times, zone="UTC", form="%Y-%m-%d %H:%M:%S"):
    return times.dt.tz_convert(zone).dt.strftime(form)


ROWS = pd.DataFrame(
    {
        "id": [f"p{n + 100}" for n in N],
        "time": stamps(TIMES),
        "customer_id": [f"u{who}" for who in WHO],
        "amount": CENTS / 100,
        "fraud": (N % 13 == 5) * 1,
    }
)


class Export:
    """Saves rows as a file. `init` makes its config, unless a `schema` is given."""

    def __init__(self, folder, rows, name="export.csv", **schema):
        self.path, self.config = folder / name, {"schema": schema}
        if name.endswith(".jsonl"):
            self.path.write_text("\n".join(map(json.dumps, rows.to_dict("records"))))
        else:
            rows.to_csv(self.path, index=False)

    def init(self, *flags):
        done = CliRunner().invoke(app, ["init", str(self.path), *flags], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        self.config, self.said = tomllib.loads(done.stdout), done.stdout
        return self

    @property
    def schema(self):
        return self.config["schema"]

    @property
    def settings(self):
        return Settings.parse(self.config)

    @property
    def in_the_clear(self):
        """The fields whose values a workspace stores as they are."""
        return {
            self.schema.get("id"),
            *self.settings.fields.numbers,
            *self.schema.get("categorical", ()),
        }

    def table(self, sending=False):
        with open_history(self.path, self.settings, sending=sending) as history:
            assert not history.rejected
            return pa.concat_tables(table for table, _ in history.chunks)

    def read(self, role):
        """Returns the values that a backtest reads for a key of the schema, or for a field."""
        return self.table()[self.schema.get(role, role)].to_pandas().tolist()


def received(settings, records):
    """Returns these live records as transactions, read as a batch and one at a time."""
    reader, values = Reader(settings, "secret"), [json.dumps(r).encode() for r in records]
    table, problems = reader.transactions(values)
    assert not problems
    usual = reader.intake.transactions(table)
    return usual, as_batch([reader.payment(value, 2**52) for value in values], reader)
