"""The pool of modes, and the paper's selection among them (section 3.5)."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial, reduce

import numpy as np
import torch
from torch import Tensor

from msgode.model.batch import Batch, ahead, halves
from msgode.model.missing import observed_mean, observed_variance
from msgode.model.mode import Mode, Parameters, assemble, weights_of
from msgode.model.network import Network
from msgode.model.window import Floats, Window

# Masks times nodes in one pass. Larger passes only fall out of the CPU's cache.
_PASS_ROWS = 640
# Shortlists give ever new groups of masks, so only the latest are kept assembled.
_KEPT_GROUPS = 8


@dataclass(frozen=True, slots=True)
class Trial:
    """How the modes that fit a window forecast its second half from its first."""

    modes: tuple[Mode, ...]
    errors: Floats
    """[P]: mean squared error in one scale common to all of them."""
    excess: Floats
    """[P]: the log of each mode's error over its usual error."""
    last_value: float
    """The error of repeating the last value, in the common scale."""
    window: Window


class Pool:
    """A fixed set of modes. Adding one gives a new pool."""

    def __init__(self, modes: Iterable[Mode] = ()) -> None:
        newest = {mode.id: mode for mode in modes}
        absorbed = {id for mode in newest.values() for id in mode.absorbed}
        self._modes = {id: mode for id, mode in newest.items() if id not in absorbed}
        build = partial(_assemble, cache(weights_of))
        self._alone, self._together = cache(build), lru_cache(_KEPT_GROUPS)(build)

    def __iter__(self) -> Iterator[Mode]:
        return iter(self._modes.values())

    def __len__(self) -> int:
        return len(self._modes)

    def get(self, id: str) -> Mode | None:
        return self._modes.get(id)

    def add(self, mode: Mode) -> "Pool":
        """The pool with `mode`, which replaces any other version of itself and the modes that it absorbed."""
        return Pool([*self, mode])

    def fitting(self, window: Window) -> tuple[Mode, ...]:
        return tuple(mode for mode in self if mode.fits(window))

    def roster(self, window: Window, before: tuple[str, ...]) -> tuple[str, ...]:
        """The window's nodes, with a few silent ones that a mode has, or else that the stream had `before`."""

        def most_of(nodes: tuple[str, ...]) -> bool:
            return len(nodes) < 2 * len(window.nodes) and set(window.nodes).issubset(nodes)

        named = [(mode, nodes) for mode in self if (nodes := mode.parameters.data.nodes) and most_of(nodes)]
        fitting = [nodes for mode, nodes in named if mode.fits(replace(window, nodes=nodes))]
        return min(fitting, key=len, default=before if most_of(before) else window.nodes)

    def run(self, modes: Sequence[Mode], batch: Batch) -> Floats:
        """[P, B, H, N, F]: every mode's forecast of every window. Masks of one shape share a pass."""
        groups = defaultdict(list)
        for mode in modes:
            parameters = mode.parameters
            groups[parameters.backbone, parameters.data.kinds, parameters.data.step].append(mode)
        forecasts: dict[Mode, Floats] = {}
        masks = max(1, 4 * _PASS_ROWS // batch.values.shape[1])
        for group in (tuple(like[at : at + masks]) for like in groups.values() for at in range(0, len(like), masks)):
            network = (self._together if group[1:] else self._alone)(group)
            size = max(1, _PASS_ROWS // (len(group) * batch.values.shape[1]))
            passes = [network.forecast(batch[at : at + size]) for at in range(0, len(batch), size)]
            forecasts.update(zip(group, np.concatenate(passes, 1), strict=True))
        return np.array([forecasts[mode] for mode in modes])

    def forecast(self, modes: Sequence[Mode], pasts: Sequence[Window], horizon: int) -> list[Floats]:
        """[H, N, F] for each past, by the mode beside it."""
        forecasts: dict[int, Floats] = {}
        for rows in _batches(modes, pasts):
            batch = ahead([pasts[row] for row in rows], horizon)
            forecasts.update(zip(rows, self.run([modes[rows[0]]], batch)[0], strict=True))
        return [forecasts[row] for row in range(len(pasts))]

    def trials(self, windows: Sequence[Window], among: Sequence[tuple[Mode, ...]] | None = None) -> list[Trial | None]:
        """A trial per window, of the modes `among` or else all that fit. None without modes, or if a half is empty."""
        fitting = among or [self.fitting(window) if len(window) > 1 else () for window in windows]
        trials: list[Trial | None] = [None] * len(windows)
        for rows in _batches(fitting, windows):
            modes = fitting[rows[0]]
            if not modes:
                continue
            batch, truth = halves([windows[row] for row in rows])
            misses, lazy = self.run(modes, batch) - truth, batch.last - truth
            excess = observed_mean(np.array([mode.excess(own) for mode, own in zip(modes, misses, strict=True)]), 2)
            # The window's own variance is fair to every mode. The floor keeps a resting channel from deciding.
            floor = reduce(np.minimum, (mode.scaler.scale for mode in modes)) ** 2
            scale = (observed_variance(truth.swapaxes(0, 1)) + floor)[:, None]
            errors, last = observed_mean(misses**2 / scale, (2, 3, 4)), observed_mean(lazy**2 / scale, (1, 2, 3))
            for at, row in enumerate(rows):
                if not np.isnan(last[at]):
                    trials[row] = Trial(modes, errors[:, at], excess[:, at], float(last[at]), windows[row])
        return trials


def _assemble(weigh: Callable[[Parameters], Tensor], group: tuple[Mode, ...]) -> Network:
    members = [mode.parameters for mode in group]
    return assemble(members, torch.stack([*map(weigh, members)]) if group[1:] else weigh(members[0])[None])


def _batches(labels: Sequence[object], windows: Sequence[Window]) -> Iterable[list[int]]:
    """Row numbers that can share a batch without one window changing another's result."""
    groups = defaultdict(list)
    for row, (label, window) in enumerate(zip(labels, windows, strict=True)):
        groups[label, window.values.shape[1:], window.edges[-1] is None].append(row)
    return groups.values()
