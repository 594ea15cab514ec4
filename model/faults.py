"""Readings that say more about a sensor than about the system. They are hidden from the network and the decision."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from msgode.model.missing import interpolate
from msgode.model.window import Floats, Window

# A channel is stuck once it has moved this often, and has now been still for a time this unlikely, in nats.
LIVELY_MOVES, UNLIKELY = 20, 25.0
# A spike lies this many times its run's range from the middle, between two readings that do not.
SPIKE_RANGES = 5.0


class StuckChannels:
    """Finds channels that used to change and now repeat one value exactly.

    If most channels do, the system has come to rest, which is no fault.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.stuck: NDArray[np.bool_] = np.zeros(shape, bool)
        self._last: Floats = np.full(shape, np.nan)
        self._moves, self._rests, self._still = np.zeros((3, *shape))

    def observe(self, frames: Floats, *, restarted: bool) -> None:
        """Take the new frames [T, N, F]."""
        if restarted:
            # What moved in one run may be constant in the next. A stuck channel keeps its value through the break.
            self._moves[frames[0] != self._last] = self._rests[frames[0] != self._last] = 0
        if not self._still.any() and (np.abs(np.diff(frames, axis=0, prepend=self._last[None])) > 0).all():
            self._moves, self._last = self._moves + len(frames), frames[-1]
            return
        for frame in frames:
            seen = frame == frame
            moved = seen & (frame != self._last)
            if (woken := moved & (self._still > 0)).any():
                self._rests += np.where(woken & ~self._suspects(), self._still, 0)
            self._moves += moved
            self._still = np.where(moved, 0, self._still + seen)
            self._last = np.where(seen, frame, self._last)
        suspects = self._suspects()
        self.stuck = suspects & (suspects.sum() <= ((self._still < len(frames)) & (self._moves > 1)).sum())

    def moving(self, frames: int) -> bool:
        """Whether any channel has changed in the last `frames`."""
        return bool(((self._still < frames - 1) & (self._moves > 1)).any())

    def hidden(self, window: Window) -> Window:
        """`window`, which ends with the newest frame, without the stuck readings."""
        if not self.stuck.any():
            return window
        ages = np.arange(len(window))[::-1, None, None]
        return replace(window, values=np.where(self.stuck & (ages < self._still), np.nan, window.values))

    def _suspects(self) -> NDArray[np.bool_]:
        surprise = np.log1p(np.minimum(self._moves / (self._rests + 1), 100))
        return np.asarray((self._moves >= LIVELY_MOVES) & (self._still * surprise > UNLIKELY))


def despiked(run: Window) -> Window:
    """Without lone wild readings, one of which would set the scale of everything that is learned from the run."""
    ordered = np.sort(interpolate(run.values.reshape(len(run), -1)), 0).reshape(run.values.shape)
    tail = max(len(run) // 50, min(2, len(run) // 3))
    low, middle, high = ordered[[tail, len(run) // 2, -1 - tail]]
    wild = (np.abs(run.values - middle) > SPIKE_RANGES * (high - low)) & (high > low)
    beside = np.pad(wild, [(1, 1), (0, 0), (0, 0)])
    return replace(run, values=np.where(wild & ~beside[:-2] & ~beside[2:], np.nan, run.values))
