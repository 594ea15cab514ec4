"""What the daemon asks of a source and of a sink, and the plain kinds of each."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from time import monotonic, sleep
from typing import Protocol

from msgode.streams import wire
from msgode.streams.paths import JSON_LINES
from msgode.streams.records import Event, Forecast, Observation, Output, Record, Rejection

BATCH = 2_000
# With more than this unacknowledged, the source is paused and the backlog waits there.
MAX_BACKLOG_BYTES = 32 * 2**20
DRAIN_SECONDS = 10.0


class Source(Protocol):
    @property
    def ready(self) -> bool: ...

    @property
    def finished(self) -> bool: ...

    @property
    def behind(self) -> bool:
        """Whether records may be waiting that `poll` has not returned."""

    def poll(self, timeout: float, *, paused: bool) -> list[Record]:
        """The records that are there, waiting up to `timeout` seconds for one. While paused, only stay connected."""

    def close(self) -> None: ...


class Sink(Protocol):
    sent: int
    backlog: int
    """Bytes not yet acknowledged."""
    dropped: int
    """Records that could never be delivered."""

    def send(self, outputs: Iterable[Output | Observation]) -> None:
        """Start delivery without waiting for it."""

    def acknowledged(self) -> int:
        """The largest n such that the first n sent are safely delivered."""

    def flush(self, seconds: float) -> bool:
        """Whether everything was acknowledged in that time."""

    def close(self) -> None: ...


class LocalSource:
    """Records from this process, as fast as they are asked for, or when `due` says, in seconds from the start."""

    ready, behind = True, False

    def __init__(self, records: Iterable[Record], due: Callable[[Record], float] | None = None) -> None:
        self.finished = False
        self._records: Iterator[Record] = iter(records)
        self._due = due
        self._next: tuple[float, Record] | None = None
        self._start: float | None = None

    def poll(self, timeout: float, *, paused: bool = False) -> list[Record]:
        if paused or self.finished:
            sleep(timeout)
            return []
        if not self._due:
            records = list(islice(self._records, BATCH))
            self.finished, self.behind = len(records) < BATCH, len(records) == BATCH
            return records
        records = []
        while len(records) < BATCH:
            if not self._next:
                if (record := next(self._records, None)) is None:
                    self.finished = True
                    break
                self._next = self._due(record), record
            self._start = self._start or monotonic()
            if (early := self._next[0] - (monotonic() - self._start)) > 0:
                if not records:
                    sleep(min(early, timeout))
                break
            records.append(self._next[1])
            self._next = None
        return records

    def close(self) -> None:
        self.finished = True


class FileSink:
    """JSON Lines, one file per kind of output. A kind without a file is dropped."""

    def __init__(self, paths: Mapping[type, Path], *, append: bool) -> None:
        self.sent = self.backlog = self.dropped = self._synced = 0
        with ExitStack() as stack:
            for path in paths.values():
                path.parent.mkdir(parents=True, exist_ok=True)
            self._files = {
                kind: stack.enter_context(path.open("ab" if append else "wb")) for kind, path in paths.items()
            }
            self._stack = stack.pop_all()

    def send(self, outputs: Iterable[Output | Observation]) -> None:
        for output in outputs:
            if file := self._files.get(type(output)):
                file.write(wire.encode(output) + b"\n")
            self.sent += 1

    def acknowledged(self) -> int:
        if self._synced < self.sent:
            for file in self._files.values():
                file.flush()
                if file.seekable() and file.tell():  # A pipe or a terminal has nothing to sync.
                    os.fsync(file.fileno())
        self._synced = self.sent
        return self.sent

    def flush(self, seconds: float) -> bool:
        return self.acknowledged() == self.sent

    def close(self) -> None:
        self.acknowledged()
        self._stack.close()
        self._files = {}


def output_paths(path: Path) -> dict[type, Path]:
    """Three files in the folder `path`. A path to a .jsonl file takes the forecasts, with the others beside it."""
    if path.suffix.lower() in JSON_LINES:
        events, rejected = (path.with_suffix(f".{kind}{path.suffix}") for kind in ("events", "rejected"))
        return {Forecast: path, Event: events, Rejection: rejected}
    return paths_in(path)


def paths_in(folder: Path) -> dict[type, Path]:
    return {Forecast: folder / "forecasts.jsonl", Event: folder / "events.jsonl", Rejection: folder / "rejected.jsonl"}
