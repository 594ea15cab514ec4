"""The pool of modes, and the paper's selection among them (section 3.5)."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np

from msgode.model.batch import Batch, ahead, halves
from msgode.model.familiarity import Oddness, traits
from msgode.model.missing import observed_mean, observed_variance
from msgode.model.mode import Mode, assemble
from msgode.model.network import Network
from msgode.model.window import Floats, Window, stack

# Masks times nodes in one pass. Larger passes only fall out of the CPU's cache.
_PASS_ROWS = 640
# Shortlists give ever new groups of masks, so only the latest are kept assembled.
_KEPT_GROUPS = 32
# A nat of strangeness weighs as much as this many usual errors of the mode that forecast best.
STRANGENESS_WEIGHT = 4.0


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
    strangeness: Floats
    """[P]: how unlikely the window's values are in each mode's data, in nats per value. All 0 where that is unknown."""
    misfit: Floats
    """[P]: how unusual the window is for each mode, in nats."""


@dataclass(frozen=True, slots=True)
class Choice:
    mode: Mode
    trial: Trial
    """The evidence, pooled over windows."""

    @property
    def error(self) -> float:
        return float(self.trial.errors[self.trial.modes.index(self.mode)])

    @property
    def excess(self) -> float:
        return float(self.trial.excess[self.trial.modes.index(self.mode)])


def choose(trials: Iterable[Trial | None]) -> Choice | None:
    """The mode with the lowest error over those trials that tried the same modes as the last one.

    In a calm window many modes are far better than they usually are, and their order is chance. Then the one whose
    data had such values wins.
    """
    held = [trial for trial in trials if trial]
    if not held:
        return None
    held = [trial for trial in held if trial.modes == held[-1].modes]
    pooled = Trial(
        held[-1].modes,
        np.mean([trial.errors for trial in held], 0),
        np.mean([trial.excess for trial in held], 0),
        float(np.mean([trial.last_value for trial in held])),
        np.mean([trial.strangeness for trial in held], 0),
        np.mean([trial.misfit for trial in held], 0),
    )
    usual = pooled.modes[int(pooled.errors.argmin())].errors["network"]
    return Choice(pooled.modes[int((pooled.errors + STRANGENESS_WEIGHT * usual * pooled.strangeness).argmin())], pooled)


class Pool:
    """A fixed set of modes. Adding one gives a new pool."""

    def __init__(self, modes: Iterable[Mode] = ()) -> None:
        newest = {mode.id: mode for mode in modes}
        absorbed = {id for mode in newest.values() for id in mode.absorbed}
        self._modes = {id: mode for id, mode in newest.items() if id not in absorbed}
        self._alone, self._together = cache(_assemble), lru_cache(_KEPT_GROUPS)(_assemble)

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
        return np.stack([forecasts[mode] for mode in modes])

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
            tried = [windows[row] for row in rows]
            (batch, truth), own = halves(tried), traits(tried)
            misses, lazy = self.run(modes, batch) - truth, batch.last - truth
            excess = np.stack([observed_mean(m.excess(miss), 1) for m, miss in zip(modes, misses, strict=True)])
            # The window's own variance is fair to every mode. The floor keeps a resting channel from deciding.
            floor = np.min(np.broadcast_arrays(*(mode.scaler.scale for mode in modes)), 0) ** 2
            scale = (observed_variance(truth.swapaxes(0, 1)) + floor)[:, None]
            errors, last = observed_mean(misses**2 / scale, (2, 3, 4)), observed_mean(lazy**2 / scale, (1, 2, 3))
            strangeness = _strangeness(modes, tried)
            misfit = np.stack([Oddness.of(mode, logs, *own).misfit for mode, logs in zip(modes, excess, strict=True)])
            for at, row in enumerate(rows):
                if not np.isnan(last[at]):
                    trials[row] = Trial(
                        modes, errors[:, at], excess[:, at], float(last[at]), strangeness[:, at], misfit[:, at]
                    )
        return trials


def _assemble(group: tuple[Mode, ...]) -> Network:
    return assemble([mode.parameters for mode in group])


def _strangeness(modes: Sequence[Mode], windows: Sequence[Window]) -> Floats:
    """[P, B], by Student's distribution with 15 degrees of freedom.

    Only interchangeable nodes are independent draws from one distribution. Named ones, such as the species of a cell,
    move together, and a run that starts high is no stranger for being high in all of them.
    """
    if len(modes) == 1 or any(mode.parameters.data.nodes or np.isnan(mode.scaler.centre).any() for mode in modes):
        return np.zeros((len(modes), len(windows)))
    values = stack(windows, max(map(len, windows)), align_end=True)[0]
    scalers = [mode.scaler for mode in modes]
    nats = (8 * np.log1p(((values - own.centre) / own.scale) ** 2 / 15) + np.log(own.scale) for own in scalers)
    return np.stack([observed_mean(own, (1, 2, 3)) for own in nats])


def _batches(labels: Sequence[object], windows: Sequence[Window]) -> Iterable[list[int]]:
    """Row numbers that can share a batch without one window changing another's result."""
    groups = defaultdict(list)
    for row, (label, window) in enumerate(zip(labels, windows, strict=True)):
        groups[label, window.values.shape[1:], window.edges[-1] is None].append(row)
    return groups.values()
