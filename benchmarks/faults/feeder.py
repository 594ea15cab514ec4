"""Seeded streams of numbered frames, and a log of what the broker acknowledged."""

from collections import defaultdict
from contextlib import closing, suppress
from functools import cache, partial
from threading import Event, Thread
from time import monotonic
from typing import Any

import numpy as np
from kafka import KafkaProducer
from kafka.errors import KafkaError

import msgode
from benchmarks.faults.checker import STEP, Place, Sent
from msgode.model.window import Floats
from msgode.streams import wire

WINDOW = ["window.context=24", "window.horizon=8", "training.steps=150", "training.min_frames=600"]


class Circles:
    """Three nodes on noisy circles. Their speed is the regime."""

    def __init__(self, seed: int, streams: int = 1) -> None:
        self._rng = np.random.default_rng(seed)
        self._phase = self._rng.uniform(0, 6, (streams, 3))

    def frame(self, speed: float) -> Floats:
        """[streams, 3, 2]"""
        self._phase += STEP * speed * np.linspace(1, 1.6, 3) + self._rng.normal(0, 0.01, self._phase.shape)
        circle = np.stack([np.sin(self._phase), np.cos(self._phase)], -1)
        return (circle + self._rng.normal(0, 0.03, circle.shape)).round(4)

    def frames(self, speed: float, count: int) -> Floats:
        return np.array([self.frame(speed)[0] for _ in range(count)])


@cache
def known_mode(speed: float = 1) -> msgode.Mode:
    runs = [own for run in range(4) for own in msgode.from_array(Circles(run).frames(speed, 400), STEP, run=str(run))]
    return msgode.learn(runs, f"speed-{speed}", settings=msgode.load_settings(None, WINDOW))


def message(stream: str, t: float, values: Any) -> bytes:
    return wire.encode(msgode.Observation(stream, t, {f"n{at}": row for at, row in enumerate(values)}))


class Feeder:
    def __init__(self, address: str, topic: str, streams: int, partitions: int, seed: int) -> None:
        self.sent = Sent(defaultdict(dict), {})
        self.speed, self.frames = 1.0, 0
        self.names = [f"s{number}" for number in range(streams)]
        self._address, self._topic, self._partitions = address, topic, partitions
        self._circles, self._producer = Circles(seed, streams), self._connect(linger_ms=20)
        self._failures: list[Exception] = []
        self._halt, self._thread = Event(), Thread()

    def send(self, frames: int) -> None:
        for _ in range(frames):
            for number, values in enumerate(self._circles.frame(self.speed).tolist()):
                name = self.names[number]
                value = message(name, self.frames * STEP, values)
                future = self._producer.send(self._topic, value, name.encode(), partition=number % self._partitions)
                future.add_callback(partial(self._note, name, self.frames)).add_errback(self._failures.append)
            self.frames += 1

    def start(self, rate: float) -> None:
        """Send so many frames a second of each stream, until `stop`."""

        def pace(begun: float, first: int) -> None:
            while not self._halt.wait(0.02):
                self.send(min(first + int((monotonic() - begun) * rate) - self.frames, 100))

        self._halt.clear()
        self._thread = Thread(target=pace, args=(monotonic(), self.frames), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._halt.set()
        if self._thread.is_alive():
            self._thread.join()
        self._producer.flush(120)
        if self._failures:
            raise RuntimeError(f"the feeder lost {len(self._failures)} records: {self._failures[0]!r}")

    def inject(self, values: list[Any], reason: str | None = None, partition: int = 0, **options: Any) -> None:
        """Records of the caller's own. With a `reason`, each must be rejected for it."""
        headers, key = options.pop("headers", None), options.pop("key", b"odd")
        with closing(self._connect(linger_ms=20, **options)) as producer:
            futures = [producer.send(self._topic, value, key, headers, partition) for value in values]
            places = [Place(partition, future.get(60).offset) for future in futures]
        self.sent.bad.update(dict.fromkeys(places, reason) if reason else {})

    def close(self) -> None:
        self._halt.set()
        with suppress(KafkaError):
            self._producer.close(5)

    def _connect(self, **options: Any) -> Any:
        patient = {"delivery_timeout_ms": 900_000, "max_block_ms": 900_000, "reconnect_backoff_max_ms": 2000}
        return KafkaProducer(bootstrap_servers=self._address, batch_size=200_000, **patient, **options)

    def _note(self, stream: str, frame: int, stored: Any) -> None:
        self.sent.frames[stream][frame] = Place(stored.partition, stored.offset)
