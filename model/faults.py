"""Readings that say more about a sensor than about the system. They are hidden from the network and the decision."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from msgode.model.kernel import Doubles1, Doubles2, Flags, In2, kernel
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
        self.any = False
        self._last = np.full(self.stuck.size, np.nan)
        self._counts = np.zeros((3, self.stuck.size))
        """Frames in which each channel moved, in which it rested between moves, and since it last moved."""
        self._calm = np.inf
        """Frames since any channel moved."""

    def observe(self, frames: Floats, *, restarted: bool) -> None:
        """Take the new frames [T, N, F]."""
        frames = frames.reshape(len(frames), -1)
        self.any, self._calm = _observe(frames, restarted, self._last, self._counts, self.stuck.reshape(-1))

    def moving(self, frames: int) -> bool:
        """Whether any channel has changed in the last `frames`."""
        return self._calm < frames - 1

    def hidden(self, window: Window) -> Window:
        """`window`, which ends with the newest frame, without the stuck readings."""
        if not self.any:
            return window
        ages, still = np.arange(len(window))[::-1, None, None], self._counts[2].reshape(self.stuck.shape)
        return replace(window, values=np.where(self.stuck & (ages < still), np.nan, window.values))

    def blanked(self, values: Floats) -> Floats:
        """`values` [..., N, F] without the stuck channels."""
        return np.where(self.stuck, np.nan, values) if self.any else values


@kernel
def _suspect(moves: float, rests: float, still: float) -> bool:
    return still > 0 and moves >= LIVELY_MOVES and still * math.log1p(min(moves / (rests + 1), 100)) > UNLIKELY


@kernel
def _observe(frames: In2, restarted: bool, last: Doubles1, counts: Doubles2, stuck: Flags) -> tuple[bool, float]:
    suspects, lively, calm = 0, 0, np.inf
    for channel in range(len(last)):
        moves, rests, still = counts[0, channel], counts[1, channel], counts[2, channel]
        # What moved in one run may be constant in the next. A stuck channel keeps its value through the break.
        if restarted and frames[0, channel] != last[channel]:
            moves = rests = 0.0
        for value in frames[:, channel]:
            if value == last[channel]:
                still += 1
            elif value == value:
                rests += 0.0 if _suspect(moves, rests, still) else still
                moves, still, last[channel] = moves + 1, 0.0, value
        counts[0, channel], counts[1, channel], counts[2, channel] = moves, rests, still
        stuck[channel] = _suspect(moves, rests, still)
        suspects += stuck[channel]
        if moves > 1:
            lively, calm = lively + (still < len(frames)), min(calm, still)
    if suspects > lively:
        stuck.fill(False)
    return 0 < suspects <= lively, calm


def despiked(run: Window) -> Window:
    """Without lone wild readings, one of which would set the scale of everything that is learned from the run."""
    ordered = np.sort(interpolate(run.values.reshape(len(run), -1)), 0).reshape(run.values.shape)
    tail = max(len(run) // 50, min(2, len(run) // 3))
    low, middle, high = ordered[[tail, len(run) // 2, -1 - tail]]
    wild = (np.abs(run.values - middle) > SPIKE_RANGES * (high - low)) & (high > low)
    beside = np.pad(wild, [(1, 1), (0, 0), (0, 0)])
    return replace(run, values=np.where(wild & ~beside[:-2] & ~beside[2:], np.nan, run.values))
