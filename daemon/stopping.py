"""SIGTERM and Ctrl-C as a request to stop, which a loop honours when its work is safe."""

import signal
from threading import Event


def stop_flag() -> Event:
    stop = Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    return stop
