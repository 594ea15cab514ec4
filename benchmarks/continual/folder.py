"""A run's working folder. Each finished piece of work is one file, so an interrupted run resumes where it was."""

import json
import pickle
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from benchmarks.continual.tasks import Task, make_task
from msgode.daemon.packing import deserialise, serialise
from msgode.model.mode import Mode


@dataclass(frozen=True)
class Size:
    share: float = 1.0
    """Of the protocol's runs."""
    seconds: float = 20.0
    """The rivals' budget of CPU time per system."""
    steps: int | None = None
    """For the shipped model. None is its default."""


@dataclass(frozen=True)
class Folder:
    path: Path
    size: Size

    def claim(self) -> None:
        """Results of different sizes must not meet in one table."""
        if self.result("size", lambda: asdict(self.size)) != asdict(self.size):
            raise SystemExit(f"{self.path} holds a run of another size: {self.read('size')}")

    def result(self, name: str, work: Callable[[], Any]) -> Any:
        return json.loads(self._once(f"{name}.json", lambda: json.dumps(work()).encode()))

    def read(self, name: str) -> Any:
        """None if that work is not done."""
        path = self.path / "work" / f"{name}.json"
        return json.loads(path.read_bytes()) if path.exists() else None

    def task(self, system: str, seed: int) -> Task:
        made = self._once(f"tasks/{system}-{seed}", lambda: pickle.dumps(make_task(system, seed, self.size.share)))
        return pickle.loads(made)

    def mode(self, name: str, work: Callable[[], tuple[Mode, float]]) -> tuple[Mode, float]:
        """A mode, and the CPU-seconds that it took."""

        def packed() -> bytes:
            mode, seconds = work()
            return b"%f\n%s" % (seconds, serialise(mode))

        seconds, _, stored = self._once(f"modes/{name}", packed).partition(b"\n")
        return deserialise(stored), float(seconds)

    def _once(self, name: str, work: Callable[[], bytes]) -> bytes:
        path = self.path / "work" / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f".{path.name}.draft")
            draft.write_bytes(work())
            draft.replace(path)
        return path.read_bytes()
