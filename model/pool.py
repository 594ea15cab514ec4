"""The pool of modes, and the paper's selection among them (section 3.5)."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial, reduce

import numpy as np

from msgode.model.assembly import Kinds, assemble, weights_of
from msgode.model.backbone import Backbone
from msgode.model.batch import Batch, ahead, halves
from msgode.model.dataset import MAX_KINDS
from msgode.model.graph import kinds_in
from msgode.model.kernel import In2, In3, In4, kernel
from msgode.model.mode import Mode, Parameters
from msgode.model.window import Floats, Window

# Masks times nodes in one pass. Larger passes only fall out of the CPU's cache.
_PASS_ROWS = 640
_PASS_MASKS = 128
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
        self._modes = {id: newest[id] for id in _survivors({id: mode.absorbed for id, mode in newest.items()})}
        kept = lru_cache(2 * len(self._modes) + _KEPT_GROUPS)
        build = partial(assemble, weigh=kept(weights_of))
        self._alone, self._together = kept(build), lru_cache(_KEPT_GROUPS)(build)

    def __iter__(self) -> Iterator[Mode]:
        return iter(self._modes.values())

    def __len__(self) -> int:
        return len(self._modes)

    def get(self, id: str) -> Mode | None:
        return self._modes.get(id)

    def heir(self, id: str) -> Mode | None:
        """The mode with this id, or the one that has absorbed it."""
        return self.get(id) or next((mode for mode in self if id in mode.absorbed), None)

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
        shared = _shared_kinds(modes, batch)
        for mode in modes:
            backbone, data = mode.parameters.backbone, mode.parameters.data
            groups[_without_kinds(backbone), shared or data.kinds, data.step].append(mode.parameters)
        forecasts: dict[Parameters, Floats] = {}
        nodes = batch.values.shape[1]
        masks = max(1, min(4 * _PASS_ROWS // nodes, _PASS_MASKS))
        for (_, kinds, _), like in groups.items():
            for group in (tuple(like[at : at + masks]) for at in range(0, len(like), masks)):
                network = (self._together if group[1:] else self._alone)(group, kinds)
                size = max(1, _PASS_ROWS // (len(group) * nodes))
                passes = [network.forecast(batch[at : at + size]) for at in range(0, len(batch), size)]
                made = np.concatenate(passes, 1) if passes[1:] else passes[0]
                if len(group) == len(modes):
                    return made
                forecasts.update(zip(group, made, strict=True))
        return np.array([forecasts[mode.parameters] for mode in modes])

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
            misses = self.run(modes, batch)
            misses -= truth
            floor = reduce(np.minimum, (mode.scaler.scale for mode in modes))
            for at, row in enumerate(rows):
                errors = _errors(misses[:, at], batch.last[at, 0], truth[at], floor)
                if not math.isnan(last := errors[-1]):
                    excess = [mode.mean_excess(own) for mode, own in zip(modes, misses[:, at], strict=True)]
                    trials[row] = Trial(modes, errors[:-1], np.array(excess), float(last), windows[row])
        return trials


def _survivors(absorbed: Mapping[str, Sequence[str]]) -> list[str]:
    """The ids that none has absorbed. Where replicas have merged modes into each other, the first id stays."""

    @cache
    def reach(id: str) -> set[str]:
        reached, fringe = set[str](), {id}
        while fringe := {twin for keeper in fringe for twin in absorbed.get(keeper, ())} - reached:
            reached |= fringe
        return reached

    gone = {id for keeper in absorbed for id in reach(keeper) if keeper < id or keeper not in reach(id)}
    return [id for id in absorbed if id not in gone]


def _shared_kinds(modes: Sequence[Mode], batch: Batch) -> Kinds | None:
    """Modes that know different kinds of edge can share a pass, if they are all laid out for the batch's few."""
    if len({mode.parameters.data.kinds for mode in modes}) == 1:
        return None
    kinds = kinds_in(batch.edges)
    return kinds if len(kinds) <= MAX_KINDS else None


@cache
def _without_kinds(backbone: Backbone) -> Backbone:
    return replace(backbone, kinds=0)


@kernel
def _errors(misses: In4, last: In2, truth: In3, floor: In2) -> Floats:
    """[P + 1]: each mode's mean squared error, and then the last value's.

    The window's own variance is a scale that is fair to every mode. The floor keeps a resting channel from deciding.
    """
    errors, count = np.zeros(len(misses) + 1), 0
    for node, feature in np.ndindex(last.shape):
        seen, total, squares = 0, 0.0, 0.0
        for value in truth[:, node, feature]:
            if value == value:
                moved = value - last[node, feature]
                seen, total, squares = seen + 1, total + moved, squares + moved * moved
        if seen:
            scale = max(squares / seen - (total / seen) ** 2, 0.0) + floor[min(node, len(floor) - 1), feature] ** 2
            errors[-1], count = errors[-1] + squares / scale, count + seen
            for mode in range(len(misses)):
                for miss in misses[mode, :, node, feature]:
                    errors[mode] += miss * miss / scale if miss == miss else 0.0
    for at in range(len(errors)):
        errors[at] /= count
    return errors


def _batches(labels: Sequence[object], windows: Sequence[Window]) -> Iterable[list[int]]:
    """Row numbers that can share a batch without one window changing another's result."""
    groups = defaultdict(list)
    for row, (label, window) in enumerate(zip(labels, windows, strict=True)):
        groups[label, window.values.shape[1:], window.edges[-1] is None].append(row)
    return groups.values()
