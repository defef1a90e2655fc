"""The words by which payment exports usually name a column's role. Values have the last say."""

ID = {"id", "uuid", "guid", "ref", "reference", "number", "num", "no", "nr", "key"}
PAYMENT = {"transaction", "trans", "tx", "txn", "trx", "payment", "order", "charge", "event"}
TIME = {"time", "timestamp", "ts", "date", "datetime", "dt", "at", "on", "day", "created", "epoch"}
LABEL = {"fraud", "isfraud", "fraudulent", "chargeback", "label", "class", "target", "outcome"}
AMOUNT = ("amount", "amt", "total", "price", "value", "sum")  # The likeliest first.
SCORE = {"score", "risk", "probability"}
CODE = {"mcc", "code", "zip", "postal", "postcode", "type", "category", "country", "bin", "id"}
# Those who pay come first, since the first entity stands for the card.
ENTITY = (
    *("card", "pan", "cc", "cardholder", "customer", "cust", "account", "acct", "user", "client"),
    *("payer", "sender", "terminal", "merchant", "shop", "store", "payee", "recipient", "device"),
    *("email", "ip"),
)
HANDLE = ID | {"hash", "token", "name", "address", "fingerprint", "code", "credit"}
