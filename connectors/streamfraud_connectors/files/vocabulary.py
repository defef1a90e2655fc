"""The words by which payment exports usually name a column's role. Values have the last say."""

ID = {"id", "uuid", "guid", "ref", "reference", "number", "num", "no", "nr", "key"}
PAYMENT = {"transaction", "trans", "tx", "txn", "trx", "payment", "order", "charge", "event"}
TIME = {"time", "timestamp", "ts", "date", "datetime", "dt", "at", "on", "day", "created", "epoch"}
LABEL = {"fraud", "isfraud", "fraudulent", "chargeback", "label", "class", "target", "outcome"}
