"""Whether unlabelled runs deserve a mode of their own. A threshold cannot tell, so a challenger has to win."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from msgode.model.dataset import TooLittleDataError, questions, split
from msgode.model.learning import checks, learn
from msgode.model.missing import observed_mean
from msgode.model.mode import Mode
from msgode.model.pool import Pool
from msgode.model.scaler import fit_scaler
from msgode.model.training import Progress, Recipe
from msgode.model.window import Window

MAX_MODES = 256
# A challenger's held-out error must be below these shares of the trivial forecasts' and of the best known mode's.
OVER_TRIVIAL = 0.9
OVER_KNOWN = 0.65
# One that is below this share on new data, and no worse on the known mode's probes, has learned the same regime.
OVER_OWN = 0.9


@dataclass(frozen=True, slots=True)
class Verdict:
    reason: str
    errors: dict[str, float] = field(default_factory=dict)
    learned: Mode | None = None
    """A new mode, or a new version of a known one."""
    known: str | None = None
    """Otherwise, the id of a mode that serves as well."""
    excess: float = 0.0
    """The log of that mode's error here over its usual error."""
    failed: bool = True
    """Whether trying again on data like this would be a waste."""


def challenge(
    runs: Sequence[Window], pool: Pool, recipe: Recipe, device: str = "cpu", progress: Progress | None = None
) -> Verdict:
    """Trains only if no known mode has its usual error on `runs`."""
    try:
        _, held_out = (checks(part, recipe) for part in split(runs))
        batch, truth = questions(checks(runs, recipe))
    except TooLittleDataError as error:
        return Verdict(str(error))
    if not np.nansum((batch.last - truth) ** 2):
        return Verdict("the values never change")

    rival, excess = None, 0.0
    if rivals := [mode for mode in pool if all(map(mode.fits, runs))]:
        misses = pool.run(rivals, batch) - truth
        scale = fit_scaler(runs, per_node=len({run.nodes for run in runs}) == 1).scale
        best = int(observed_mean((misses / scale) ** 2, (1, 2, 3, 4)).argmin())
        rival, excess = rivals[best], float(observed_mean(rivals[best].excess(misses[best])))
        if abs(excess) < rival.tolerance and rival.error(misses[best]) < rival.error(batch.last - truth):
            errors = {"over_usual": float(np.exp(excess))}
            return Verdict("a known mode has its usual error here", errors, None, rival.id, excess, failed=False)
    if len(pool) >= MAX_MODES:
        return Verdict(f"the pool is full at {MAX_MODES} modes")

    mode = learn(runs, pool, recipe, device, progress)
    errors = {name: mode.errors[name] for name in ("network", "last_value", "mean")}
    if not errors["network"] < OVER_TRIVIAL * min(errors["last_value"], errors["mean"]):
        return Verdict("it is not clearly better than the last value and the mean", errors)
    if rival:
        batch, truth = questions(held_out)
        errors["best_known"] = min(mode.error(forecast - truth) for forecast in pool.run(rivals, batch))
        if errors["network"] < OVER_OWN * errors["best_known"] and _no_worse_on_probes(mode, rival):
            reason = "it is better on new data, and no worse on the mode's own probes"
            return Verdict(reason, errors, next_version(rival, mode), failed=False)
        if not errors["network"] < OVER_KNOWN * errors["best_known"]:
            return Verdict("it is not clearly better than a known mode", errors, None, rival.id, excess)
    return Verdict("it beat the last value, the mean and every known mode", errors, mode, failed=False)


def next_version(old: Mode, new: Mode) -> Mode:
    """`new` in the place of `old`. It answers for the old probes, so that any loss on them counts as forgetting."""
    errors = new.errors | {"probes": old.errors["probes"]}
    renewed = replace(new, id=old.id, name=old.name, version=old.version + 1)
    return replace(renewed, probes=old.probes, probe_scale=old.probe_scale, errors=errors)


def _no_worse_on_probes(new: Mode, old: Mode) -> bool:
    # A version that needs named nodes would no longer fit all the streams that the old one did.
    if new.parameters.data.nodes not in (None, old.parameters.data.nodes):
        return False
    batch, truth = questions(old.probes)
    fresh, present = Pool().run([new, old], batch) - truth
    return old.error(fresh) <= old.error(present)
