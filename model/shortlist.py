"""Which few modes of a large pool are worth trying on a window. GCL learns that from the modes' own summaries."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import partial

import numpy as np
import torch
from torch import Tensor

from msgode.model.gcl import Design, Gcl
from msgode.model.missing import observed_mean, observed_variance
from msgode.model.mode import Mode
from msgode.model.pool import Pool
from msgode.model.summary import summarise
from msgode.model.training import Progress
from msgode.model.window import Floats, Window

# A smaller pool is tried whole in about the time that a shortlist takes.
LARGE_POOL = 48
# Modes taken from each of the two rankings.
LENGTH = 12
SLOTS, BATCH, STEPS_PER_MODE = 4, 64, 20


def design(inputs: int, classes: int) -> Design:
    """A mode gets few steps, so the penalty is a tenth of the usual one, which would freeze the graph too soon."""
    return Design(inputs, classes, SLOTS, reserved=True, width=64, rate=3e-3, penalty=0.5, scale=8.0)


def standardiser(modes: Sequence[Mode]) -> Callable[[Floats], Tensor]:
    summaries = np.concatenate([mode.summaries for mode in modes]).astype(float)
    return partial(_standardised, observed_mean(summaries, 0), np.sqrt(observed_variance(summaries)) + 0.1)


def _standardised(centre: Floats, scale: Floats, summaries: Floats) -> Tensor:
    return torch.tensor(((summaries - centre) / scale).clip(-8, 8), dtype=torch.float32).nan_to_num_()


def _labelled(summaries: Mapping[int, Tensor]) -> tuple[Tensor, Tensor]:
    labels = np.repeat(list(summaries), [len(own) for own in summaries.values()])
    return torch.cat(list(summaries.values())), torch.from_numpy(labels)


def batches(summaries: Mapping[int, Tensor], new: int, rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
    """Inputs and labels that teach the `new` highest labels. They fill a quarter of a batch; all share the rest."""
    inputs, labels = _labelled(summaries)
    theirs = np.flatnonzero(labels.numpy() > max(summaries) - new)
    for _ in range(STEPS_PER_MODE * new):
        rows = np.append(rng.choice(theirs, BATCH // 4), rng.integers(len(labels), size=BATCH - BATCH // 4))
        yield inputs[rows], labels[rows]


class Shortlist:
    """It never changes once made."""

    def __init__(self, modes: Sequence[Mode], seed: int, progress: Progress | None) -> None:
        self._scaled, self._room = standardiser(modes), 5 * len(modes)
        self._gcl = Gcl(design(modes[0].summaries.shape[1], self._room), seed)
        self._labels: dict[str, int] = {}
        self._rng = np.random.default_rng(seed)
        self._learn(modes, modes, progress)

    @staticmethod
    def of(pool: Pool, old: "Shortlist | None", seed: int, progress: Progress | None = None) -> "Shortlist | None":
        """`old`, taught the modes that it lacks. None for a small pool."""
        if len(pool) < LARGE_POOL:
            return None
        unknown = [mode for mode in pool if not old or mode.id not in old._labels]
        if not old or len(old._labels) + len(unknown) > old._room:
            return Shortlist(list(pool), seed, progress)
        if not unknown:
            return old
        new = deepcopy(old)
        new._learn(unknown, list(pool), progress)
        return new

    def pick(self, window: Window, fitting: Sequence[Mode], present: str | None = None) -> tuple[Mode, ...]:
        """Of `fitting`, in their own order: the first of both rankings, the `present` mode, and any never taught."""
        first, second = (set(ranking[LENGTH:]) for ranking in self.rankings(window, fitting))
        behind = (first & second) - {present}
        return tuple(mode for mode in fitting if mode.id not in behind)

    def rankings(self, window: Window, modes: Sequence[Mode]) -> list[list[str]]:
        """The ids of those `modes` that it was taught, likeliest first: by GCL, and by their nearest summary."""
        summary, (stored, lengths, labels) = self._scaled(summarise(window)[None]), self._summaries
        with torch.inference_mode():
            chances = self._gcl.chances(summary, *self._recalled)[0]
            # The squared distance, negated and less a constant.
            nearness = torch.addmv(lengths, stored, summary[0], beta=-1, alpha=2)
            nearest = torch.full((self._room,), -torch.inf).scatter_reduce(0, labels, nearness, "amax")
        taught = {mode.id: self._labels[mode.id] for mode in modes if mode.id in self._labels}
        return [sorted(taught, key=lambda id: -own[taught[id]]) for own in (chances.tolist(), nearest.tolist())]

    def _learn(self, new: Sequence[Mode], modes: Sequence[Mode], progress: Progress | None) -> None:
        for mode in new:
            self._labels[mode.id] = len(self._labels)
        summaries = {self._labels[mode.id]: self._scaled(mode.summaries) for mode in modes}
        for step, batch in enumerate(batches(summaries, len(new), self._rng), 1):
            self._gcl.learn(*batch)
            if progress:
                progress(step, STEPS_PER_MODE * len(new))
        stored, labels = _labelled(summaries)
        self._summaries = stored, stored.square().sum(1), labels
        with torch.no_grad():
            self._recalled = self._gcl.recall()
