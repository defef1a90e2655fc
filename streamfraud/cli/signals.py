"""Turns SIGTERM and Ctrl-C into a request to stop, and SIGHUP into one to reload."""

import signal
from threading import Event


def until_signalled() -> Event:
    stop = Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    return stop


def on_hangup() -> Event:
    """SIGHUP asks for the config to be read again."""
    hangup = Event()
    signal.signal(signal.SIGHUP, lambda *_: hangup.set())
    return hangup
