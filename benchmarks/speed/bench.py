"""What the parts share: the work, the mode that does it, the peer, and a fair way to time them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import median
from time import process_time
from typing import Any

import numpy as np
import torch

import msgode
from benchmarks.continual.tasks import make_task
from msgode.model.learning import learn
from msgode.model.pool import Pool
from msgode.model.window import Window
from msgode.streams import wire

SYSTEM, SEED, BATCH = "S4", 11, 256
# Bolt is no quicker per window on more.
BOLT_BATCH = 32

Row = dict[str, str]


@dataclass(frozen=True)
class Load:
    """What streams send, and what is asked for them every 10 frames."""

    name: str
    context: int
    horizon: int
    observed: float

    @property
    def settings(self) -> list[str]:
        return [f"window.context={self.context}", f"window.horizon={self.horizon}"]

    def records(self, streams: int, frames: int, system: str = SYSTEM) -> Iterator[msgode.Observation]:
        sizes = {"streams": streams, "frames": frames, "observed": self.observed}
        return msgode.simulate(msgode.Simulation(systems=(system,), runs=1, repeat=False, seed=SEED, **sizes))


PAPERS, DEFAULT = Load("paper's window", 60, 60, 0.46), Load("default window", 50, 20, 1.0)


def race(works: Mapping[Any, Callable[[], object]], rounds: int, seconds: float = 0.2) -> dict[Any, float]:
    """Each work's median CPU-seconds. They take turns, so that a machine whose speed drifts favours none."""
    times: dict[Any, list[float]] = {name: [] for name in works}
    for work in works.values():
        work()
    for _ in range(rounds):
        for name, work in works.items():
            start, count = process_time(), 0
            while not count or process_time() - start < seconds:
                work()
                count += 1
            times[name].append((process_time() - start) / count)
    return {name: median(own) for name, own in times.items()}


def write(path: Path, records: Iterator[msgode.Observation]) -> Path:
    with path.open("wb") as file:
        file.writelines(wire.encode(record) + b"\n" for record in records)
    return path


class Bench:
    def __init__(self, folder: Path, *, quick: bool, bolt: bool) -> None:
        self.folder, self.quick, self.has_bolt = folder.resolve(), quick, bolt
        self.folder.mkdir(parents=True, exist_ok=True)
        self.rounds = 1 if quick else 9
        self.task = make_task(SYSTEM, SEED, 0.03 if quick else 1)
        self.windows = self.task.test.windows[:BATCH]

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full

    def kept(self, name: str, make: Callable[[], Sequence[msgode.Mode]]) -> list[msgode.Mode]:
        """Modes that are trained once for this folder."""
        store = msgode.Store(self.folder / f"{name}{'-quick' * self.quick}")
        if not store.folder.exists():
            for mode in make():
                store.save(mode)
        return list(store.load())

    @cached_property
    def mode(self) -> msgode.Mode:
        """As the paper's sequences train it."""
        recipe = replace(self.task.recipe(0), steps=60 if self.quick else None)
        return self.kept(SYSTEM, lambda: [learn(self.task.training.windows, Pool(), recipe)])[0]

    def state(self, folder: Path) -> str:
        """The setting for a fresh state folder that holds the mode."""
        msgode.Store(folder).save(self.mode)
        return f"state_dir={folder}"

    @cached_property
    def _bolt(self) -> Any:
        from chronos import BaseChronosPipeline

        return BaseChronosPipeline.from_pretrained("amazon/chronos-bolt-tiny")

    def bolt(self, windows: Sequence[Window]) -> Callable[[], np.ndarray]:
        """The call alone, with its input ready. It gives [B, H, N, F]."""
        past = np.stack([np.moveaxis(window.values, 0, -1) for window in windows])
        series, pipeline = torch.tensor(past.reshape(-1, past.shape[-1]), dtype=torch.float32), self._bolt

        def forecast() -> np.ndarray:
            medians = pipeline.predict_quantiles(series, self.task.horizon, [0.5])[0]
            return np.moveaxis(medians.numpy().reshape(*past.shape[:-1], -1), -1, 1)

        return forecast

    def bolt_rate(self) -> float:
        """Batched forecasts per CPU-second, just now."""
        if not self.has_bolt:
            return math.nan
        windows = self.windows[:BOLT_BATCH]
        return len(windows) / race({0: self.bolt(windows)}, self.size(5, 1))[0]
