"""Windows laid out for the network: each channel's newest samples, and the times to forecast."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from msgode.model.window import Edges, Floats, Window, stack

SAMPLES = 8


@dataclass(frozen=True, slots=True)
class Batch:
    """Times are in seconds from each window's newest observation, so epoch times lose no precision."""

    values: Floats
    """[B, N, SAMPLES, F], newest first. Each channel skips its own gaps."""
    ages: Floats
    """[B, N, SAMPLES, F]: how long ago each was observed."""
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
    truth, times = stack(futures, max(map(len, futures)), align_end=False)
    leads = np.nan_to_num(times - now[:, None, None]).transpose(0, 2, 1)
    return _batch(pasts, values, ages, leads), np.where(np.isnan(values[:, None, :, 0]), np.nan, truth)


def halves(windows: Sequence[Window]) -> tuple[Batch, Floats]:
    """The paper's selection task: the second half of each window from its first."""
    return against([w[: len(w) // 2] for w in windows], [w[len(w) // 2 :] for w in windows])


def _batch(pasts: Sequence[Window], values: Floats, ages: Floats, leads: Floats) -> Batch:
    return Batch(values, ages, leads, [past.edges[-1] for past in pasts])


def _newest(pasts: Sequence[Window]) -> tuple[Floats, Floats, Floats]:
    pasts = [past if np.isnan(past.values[-SAMPLES:]).any() else past[-SAMPLES:] for past in pasts]
    values, times = stack(pasts, max(SAMPLES, *map(len, pasts)), align_end=True)
    now = np.fmax.reduce(times, axis=(1, 2))
    values = values[:, ::-1].transpose(0, 2, 1, 3)
    ages = (now[:, None, None] - times)[:, ::-1].transpose(0, 2, 1)[..., None]
    order = np.argsort(np.isnan(values), axis=2, kind="stable")[:, :, :SAMPLES]
    return np.take_along_axis(values, order, 2), np.take_along_axis(ages, order, 2), now
