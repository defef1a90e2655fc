"""The words by which payment exports usually name a column's role. Values have the last say."""


def _words(text: str) -> set[str]:
    return set(text.split())


ID = _words("id uuid guid ref reference number num no nr key invoice receipt")
PAYMENT = _words("transaction trans tx txn trx payment order charge event invoice")
TIME = _words("time timestamp ts date datetime dt at on day created epoch datum zeit fecha data")
ZONE = _words("zone timezone tz offset zeitzone zona fuseau")
STEP = _words("step tick period hour hours minute minutes seconds")
LABEL = _words("fraud isfraud fraudulent chargeback label class target outcome")
DISPUTE = _words("fraud fraudulent chargeback chargebacks dispute disputed disputes cb rückbuchung")
REASON = _words("reason grund motif motivo")
LATER = _words("due reply respond response deadline by expires closed resolved updated modified")
SCORE = _words("score risk probability")
CODE = _words("mcc code zip postal postcode type category country bin id")

# The likeliest first.
AMOUNT = (
    *("amount", "amt", "gross", "total", "brutto", "betrag", "montant", "importe", "monto"),
    *("importo", "bedrag", "valor", "price", "value", "sum"),
)
PART = _words("discount tax taxes vat shipping tip subtotal balance lineitem unit item avg count")
CURRENCY = _words("currency ccy curr währung devise moneda valuta")
CONVERTED = _words("converted base home reporting settlement usd eur gbp")

# What is filled in once a payment has been decided, unless it speaks of what came `BEFORE`.
STATUS = _words("status outcome result decision response statut estado")
AFTER = (DISPUTE | STATUS) | _words(
    """refund refunded refunds reversed reversal returned fee fees net netto gebühr captured settled
    payout decline declined failure failed error errors approved reviewed resolved cancelled
    canceled fulfilled fulfillment shipped delivered updated modified flagged newbalance outstanding
    erstattung"""
)
BEFORE = _words(
    "prior previous prev past history lifetime marital employment kyc loyalty membership attempts"
)
DECLINED = _words(
    """declined decline failed failure refused rejected denied blocked error abgelehnt
    fehlgeschlagen refusé rechazado"""
)
PAID = _words("paid succeeded success successful approved completed settled captured authorized")

# Those who pay come first, since the first entity stands for the card.
ENTITY = (
    *("card", "pan", "cc", "cardholder", "customer", "cust", "account", "acct", "user", "client"),
    *("payer", "sender", "orig", "buyer", "shopper", "iban", "email", "phone", "device", "ip"),
    *("terminal", "merchant", "shop", "store", "seller", "payee", "recipient", "dest"),
)
HANDLE = ID | _words("hash token name address fingerprint code credit")
PHONE = _words("phone mobile tel telephone msisdn telefon")
PERSON = _words(
    """first last full given family middle customer cardholder holder card billing shipping user
    buyer"""
)
STREET = _words("street address addr straße strasse adresse surname firstname lastname vorname")
