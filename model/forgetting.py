"""Forgetting, measured: one row of the paper's performance matrix, and its averages (section 4.2)."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from msgode.model.choice import choose
from msgode.model.dataset import questions
from msgode.model.missing import observed_mean
from msgode.model.mode import Mode
from msgode.model.pool import Pool


@dataclass(frozen=True, slots=True)
class Performance:
    """Scaled MSE on each mode's probes, by mode id."""

    errors: dict[str, float]
    forgetting: dict[str, float]
    """Each error less what it was when the mode was admitted."""

    def of(self, pool: Pool) -> "Performance":
        """For the modes of a pool that has changed since. A newcomer has the error that it was admitted with."""
        errors = {mode.id: self.errors.get(mode.id, mode.errors["probes"]) for mode in pool}
        return Performance(errors, {mode.id: self.forgetting.get(mode.id, 0.0) for mode in pool})

    def measured(self, pool: Pool, modes: Sequence[Mode]) -> "Performance":
        """With these of the pool's modes measured anew."""
        errors = {mode.id: probe_error(pool, mode) for mode in modes}
        rises = {mode.id: errors[mode.id] - mode.errors["probes"] for mode in modes}
        return Performance(self.errors | errors, self.forgetting | rises)

    @property
    def average(self) -> float:
        return fmean(self.errors.values() or [0])

    @property
    def average_forgetting(self) -> float:
        """Over N - 1 modes, as in the paper: the newest has had nothing to be forgotten by."""
        return sum(self.forgetting.values()) / max(len(self.forgetting) - 1, 1)


def measure(pool: Pool) -> Performance:
    return Performance({}, {}).measured(pool, list(pool))


def probe_error(pool: Pool, owner: Mode) -> float:
    """The error on `owner`'s probes when each is forecast by whichever mask the whole pool selects for it."""
    errors = []
    for probe, trial in zip(owner.probes, pool.trials([probe.past for probe in owner.probes]), strict=True):
        choice = choose([trial])
        batch, truth = questions([probe])
        misses = pool.run([choice.mode if choice else owner], batch) - truth
        errors.append(float(observed_mean((misses / owner.probe_scale) ** 2)))
    return fmean(errors)
