"""Turns SIGTERM and Ctrl-C into a request to stop."""

import signal
from threading import Event


def until_signalled() -> Event:
    stop = Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    return stop
