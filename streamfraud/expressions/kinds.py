"""The types that an expression can have."""

from enum import Enum


class Type(Enum):
    """The type of an expression. Each value is the name that error messages use."""

    NUMBER = "a number"
    BOOLEAN = "true or false"
    TEXT = "text"
    TIME = "a time"
    DATE = "a date"
    INTERVAL = "an interval"
    ANY = "a field"  # An untyped field. It is text until an operation needs another type.
    NULL = "null"


NUMBER, BOOLEAN, TEXT, TIME, DATE, INTERVAL, ANY, NULL = Type
