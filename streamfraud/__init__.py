"""Streaming fraud detection with raced class balancing and Hellinger distance trees."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamfraud.estimators import HellingerBaggingClassifier, HellingerTreeClassifier
    from streamfraud.racing.frace import frace

__all__ = ["HellingerBaggingClassifier", "HellingerTreeClassifier", "frace"]

# Imported on first use, so that `streamfraud --help` does not wait for numba and scikit-learn.
_HOMES = {
    "HellingerBaggingClassifier": "streamfraud.estimators",
    "HellingerTreeClassifier": "streamfraud.estimators",
    "frace": "streamfraud.racing.frace",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamfraud' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
