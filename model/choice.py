"""One mode for a run, from its trials alone. The daemon decides over time instead."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from msgode.model.missing import observed_mean
from msgode.model.mode import Mode
from msgode.model.pool import Trial
from msgode.model.window import Floats, Window

# A nat of strangeness weighs as much as this many usual errors of the mode that forecast best.
STRANGENESS_WEIGHT = 4.0


@dataclass(frozen=True, slots=True)
class Choice:
    """The figures are those of a `Trial`, pooled over windows."""

    mode: Mode
    error: float
    excess: float
    last_value: float


def choose(trials: Iterable[Trial | None]) -> Choice | None:
    """The mode with the lowest error over those trials that tried the same modes as the last one.

    In a calm window many modes are far better than they usually are, and their order is chance. Then the one whose
    data had such values wins.
    """
    held = [trial for trial in trials if trial]
    if not held:
        return None
    modes = held[-1].modes
    held = [trial for trial in held if trial.modes == modes]
    errors, excess = np.mean([(trial.errors, trial.excess) for trial in held], 0)
    usual = modes[int(errors.argmin())].errors["network"]
    best = int((errors + STRANGENESS_WEIGHT * usual * _strangeness(modes, [trial.window for trial in held])).argmin())
    return Choice(modes[best], float(errors[best]), float(excess[best]), sum(t.last_value for t in held) / len(held))


def _strangeness(modes: Sequence[Mode], windows: Sequence[Window]) -> Floats:
    """[P]: how unlikely the values are in each mode's data, in nats each, by Student's t with 15 degrees of freedom.

    Only interchangeable nodes are independent draws from one distribution. Named ones, such as the species of a cell,
    move together, and a run that starts high is no stranger for being high in all of them.
    """
    if len(modes) == 1 or any(mode.parameters.data.nodes for mode in modes):
        return np.zeros(len(modes))
    centres, scales = np.array([(mode.scaler.centre, mode.scaler.scale) for mode in modes]).swapaxes(0, 1)[:, :, None]
    if np.isnan(centres).any():
        return np.zeros(len(modes))
    nats = (8 * np.log1p(((window.values - centres) / scales) ** 2 / 15) + np.log(scales) for window in windows)
    return np.asarray(np.mean([observed_mean(own, (1, 2, 3)) for own in nats], 0))
