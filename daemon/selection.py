"""Runs the trials that streams ask for, and turns each into a cost per mode."""

from collections.abc import Sequence

import numpy as np

from msgode.daemon.decision import LEAVE
from msgode.daemon.stream import Stream
from msgode.model.familiarity import Oddness
from msgode.model.pool import Pool, Trial
from msgode.model.shortlist import Shortlist
from msgode.model.signature import signature

# Nats per unit of the log of a mode's selection error over the best, and the most that this can add.
ERROR_WEIGHT, MOST_PENALTY = 1.5, 4.5
# A mode is not blamed for being this much worse than the last value, as any is after a collision.
LAST_VALUE_SLACK = 1.5


def select(streams: Sequence[Stream], pool: Pool, shortlist: Shortlist | None) -> None:
    """A large pool is tried in part first, and whole wherever that leaves anything open."""
    windows = {stream: stream.trial_window() for stream in streams}
    if shortlist:
        few = [shortlist.pick(window, pool.fitting(window), stream.decision.mode) for stream, window in windows.items()]
        for stream, trial in zip(streams, pool.trials([*windows.values()], few), strict=True):
            if not stream.decision.wants_all(own := costs(trial)):
                stream.weigh(trial, own, pool)
                del windows[stream]
    for stream, trial in zip(windows, pool.trials([*windows.values()]), strict=True):
        stream.weigh(trial, costs(trial), pool)


def costs(trial: Trial | None) -> dict[str, float]:
    """How unusual the window is for each mode, and how far the mode is behind the best plausible forecaster."""
    if not trial:
        return {}
    motion, excess = signature(trial.window.values), zip(trial.modes, trial.excess.tolist(), strict=True)
    misfit = np.array([Oddness.of(mode, own, trial.window, motion).misfit for mode, own in excess])
    best = min(trial.errors[misfit < LEAVE].min(initial=np.inf), LAST_VALUE_SLACK * trial.last_value)
    penalty = (ERROR_WEIGHT * np.log((trial.errors + 1e-12) / (best + 1e-12))).clip(0, MOST_PENALTY)
    return dict(zip((mode.id for mode in trial.modes), (misfit + penalty).tolist(), strict=True))
