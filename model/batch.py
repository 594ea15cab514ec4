"""Windows laid out for the network: each channel's newest samples, and the times to forecast."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from msgode.model.kernel import Doubles4, In2, In3, kernel
from msgode.model.window import Edges, Floats, Window, stack

SAMPLES = 8


@dataclass(frozen=True, slots=True)
class Batch:
    """Times are in seconds from each window's newest observation, so epoch times lose no precision."""

    values: Floats
    """[B, N, SAMPLES, F], newest first. Each channel skips its own gaps."""
    ages: Floats
    """[B, N, SAMPLES, F]: how long ago each was observed. Both are NaN past a channel's oldest sample."""
    leads: Floats
    """[B, N, H]: how far ahead to forecast."""
    edges: Sequence[Edges]
    """[B]"""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> "Batch":
        return Batch(self.values[rows], self.ages[rows], self.leads[rows], self.edges[rows])

    @property
    def last(self) -> Floats:
        """[B, 1, N, F]: the forecast that repeats the last value."""
        return self.values[:, None, :, 0]


def ahead(pasts: Sequence[Window], horizon: int) -> Batch:
    """Ask for `horizon` evenly spaced frames after each window."""
    values, ages, _ = _newest(pasts)
    leads = np.array([past.step for past in pasts])[:, None, None] * np.arange(1, horizon + 1)
    return _batch(pasts, values, ages, leads.repeat(values.shape[1], axis=1))


def against(pasts: Sequence[Window], futures: Sequence[Window]) -> tuple[Batch, Floats]:
    """Ask for the moments at which each future was observed. Also returns what was seen then, [B, H, N, F]."""
    values, ages, now = _newest(pasts)
    truth, times = stack(futures)
    leads = np.fmax(times - now[:, None, None], 0).transpose(0, 2, 1)
    np.copyto(truth, np.nan, where=np.isnan(values[:, None, :, 0]))
    return _batch(pasts, values, ages, leads), truth


def halves(windows: Sequence[Window]) -> tuple[Batch, Floats]:
    """The paper's selection task: the second half of each window from its first."""
    return against([w[: len(w) // 2] for w in windows], [w[len(w) // 2 :] for w in windows])


def _batch(pasts: Sequence[Window], values: Floats, ages: Floats, leads: Floats) -> Batch:
    return Batch(values, ages, leads, [past.edges[-1] for past in pasts])


def _newest(pasts: Sequence[Window]) -> tuple[Floats, Floats, Floats]:
    shape = len(pasts), max(len(past.nodes) for past in pasts), SAMPLES, pasts[0].features
    values, ages = np.full((2, *shape), np.nan)
    now = [_gather(past.values, past.times, values, ages, row) for row, past in enumerate(pasts)]
    return values, ages, np.array(now)


@kernel
def _gather(frames: In3, times: In2, values: Doubles4, ages: Doubles4, row: int) -> float:
    """Fill one row of a batch from a window. Returns the time of its newest observation."""
    now, frame = -np.inf, len(frames)
    while frame and now == -np.inf:
        frame -= 1
        for time in times[frame]:
            now = time if time > now else now
    for node, feature in np.ndindex(frames.shape[1], frames.shape[2]):
        sample, frame = 0, len(frames)
        while frame and sample < SAMPLES:
            frame -= 1
            value = frames[frame, node, feature]
            if value == value:
                values[row, node, sample, feature], ages[row, node, sample, feature] = value, now - times[frame, node]
                sample += 1
    return now if now > -np.inf else np.nan
