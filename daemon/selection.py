"""Runs the trials that streams ask for, and turns each into a cost per mode."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from msgode.daemon.decision import ENTER, LEAVE
from msgode.daemon.stream import Stream
from msgode.model.familiarity import Oddness, least_misfit
from msgode.model.mode import Mode
from msgode.model.pool import Pool, Trial
from msgode.model.shortlist import Shortlist
from msgode.model.signature import signature
from msgode.model.window import Window

# Nats per unit of the log of a mode's selection error over the best, and the most that this can add.
ERROR_WEIGHT, MOST_PENALTY = 1.5, 4.5
# A mode is not blamed for being this much worse than the last value, as any is after a collision.
LAST_VALUE_SLACK = 1.5
# So many modes are tried in the time that it takes to shorten the list and try that.
FEW = 20


class Field:
    """The modes of a large pool that are worth running on a window, judged by their motion, which needs no network.

    One whose motion alone costs ENTER cannot gain. From LEAVE on, its forecast cannot change the others' costs either.
    """

    def __init__(self, window: Window, pool: Pool, present: str | None) -> None:
        self.window, self._present, self._fitting = window, present, pool.fitting(window)
        motion = signature(window.values)
        self._least = {mode.id: 0 if mode.id == present else least_misfit(mode, motion) for mode in self._fitting}
        self.modes = tuple(mode for mode in self._fitting if self._least[mode.id] < LEAVE)
        self.ruled_out = {id: cost for id, cost in self._least.items() if cost >= LEAVE}

    def few(self, shortlist: Shortlist) -> tuple[Mode, ...]:
        few = self._hopeful(self.modes)
        return few if len(few) <= FEW else self._hopeful(shortlist.pick(self.window, self._fitting, self._present))

    def _hopeful(self, modes: Sequence[Mode]) -> tuple[Mode, ...]:
        return tuple(mode for mode in modes if self._least[mode.id] < ENTER)


def select(streams: Sequence[Stream], pool: Pool, shortlist: Shortlist | None) -> list[float]:
    """Returns each trial's margin: how much less the best choice cost than the next. No mode is a choice too."""
    margins = []
    for stream, (trial, own) in zip(streams, _tried(streams, pool, shortlist), strict=True):
        stream.weigh(trial, own, pool)
        if own:
            best, second = sorted([*own.values(), LEAVE])[:2]
            margins += [second - best] * math.isfinite(second - best)
    return margins


def _tried(
    streams: Sequence[Stream], pool: Pool, shortlist: Shortlist | None
) -> Iterator[tuple[Trial | None, dict[str, float]]]:
    """A large pool is tried in part first, and whole wherever that leaves anything open."""
    if not shortlist:
        yield from ((trial, costs(trial)) for trial in pool.trials([stream.trial_window() for stream in streams]))
        return
    for stream in streams:
        field = Field(stream.trial_window(), pool, stream.decision.mode)
        few = field.few(shortlist)
        [trial] = pool.trials([field.window], [few])
        if stream.decision.wants_all(own := costs(trial)) and len(few) < len(field.modes):
            [trial] = pool.trials([field.window], [field.modes])
            own = costs(trial)
        yield trial, own | field.ruled_out


def costs(trial: Trial | None) -> dict[str, float]:
    """How unusual the window is for each mode, and how far the mode is behind the best plausible forecaster."""
    if not trial:
        return {}
    motion, excess = signature(trial.window.values), zip(trial.modes, trial.excess.tolist(), strict=True)
    misfit = np.array([Oddness.of(mode, own, trial.window, motion).misfit for mode, own in excess])
    best = min(trial.errors[misfit < LEAVE].min(initial=np.inf), LAST_VALUE_SLACK * trial.last_value)
    penalty = (ERROR_WEIGHT * np.log((trial.errors + 1e-12) / (best + 1e-12))).clip(0, MOST_PENALTY)
    return dict(zip((mode.id for mode in trial.modes), (misfit + penalty).tolist(), strict=True))
