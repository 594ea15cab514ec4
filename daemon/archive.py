"""The frames that each mode has explained, kept in bounded memory to refine it on."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgode.model.window import Window

MAX_BYTES = 256 << 20


@dataclass(slots=True)
class _Runs:
    earlier: list[Window] = field(default_factory=list)
    """Those that a version of the mode may have been trained on."""
    fresh: list[Window] = field(default_factory=list)
    seen: int = 0
    """Fresh frames, with those that there was no room for."""

    @property
    def size_bytes(self) -> int:
        return sum(run.values.nbytes + run.times.nbytes for run in (*self.earlier, *self.fresh))


class Archive:
    def __init__(self, frames: int) -> None:
        """Each mode keeps about so many `frames`. When memory runs out, the mode that was longest unused loses its."""
        self._frames = frames
        self._modes: OrderedDict[str, _Runs] = OrderedDict()
        self._sizes: dict[str, int] = {}

    def add(self, mode: str, seen: int, runs: Sequence[Window]) -> None:
        own = self._modes.setdefault(mode, _Runs())
        own.seen += seen
        own.fresh = _first([*own.fresh, *runs][::-1], self._frames)[::-1]
        self._bound(mode)

    def fresh(self, mode: str) -> tuple[int, int]:
        """How many frames the mode has explained since its last job, and how many of them are held."""
        own = self._modes.get(mode, _Runs())
        return own.seen, sum(map(len, own.fresh))

    def take(self, mode: str) -> tuple[list[Window], list[Window]]:
        """The earlier runs and the fresh ones. The fresh are at least a third, so the last fifth is always new."""
        own = self._modes[mode]
        fresh, own.fresh, own.seen = own.fresh, [], 0
        return _first(own.earlier, 2 * sum(map(len, fresh))), fresh

    def retire(self, mode: str, runs: Sequence[Window]) -> None:
        """Keep runs that a job has had. The first are kept longest, since they are nearest to the mode's probes."""
        own = self._modes.setdefault(mode, _Runs())
        own.earlier = _first([*own.earlier, *runs], self._frames // 2)
        self._bound(mode)

    def _bound(self, mode: str) -> None:
        self._modes.move_to_end(mode)
        self._sizes[mode] = self._modes[mode].size_bytes
        while len(self._modes) > 1 and sum(self._sizes.values()) > MAX_BYTES:
            del self._sizes[self._modes.popitem(last=False)[0]]


def _first(runs: Sequence[Window], frames: int) -> list[Window]:
    kept = []
    for run in runs:
        if frames > 0:
            kept.append(run if len(run) <= frames else run[:frames].copy())
        frames -= len(run)
    return kept
