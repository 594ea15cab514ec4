"""From runs of one regime to a checked mode: train, calibrate on held-out windows, and compare with the pool."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from msgode.model.dataset import Crops, TooLittleDataError, describe, questions, split
from msgode.model.forgetting import probe_error
from msgode.model.missing import observed_mean
from msgode.model.mode import ERROR_FLOOR, Calibration, Mode, Parameters, Probe
from msgode.model.pool import Pool
from msgode.model.training import Progress, Recipe, train
from msgode.model.window import Floats, Window

CHECK_WINDOWS = 192
PROBES = 8
_CHECK_NODES = 8192

# A challenger's error must be below these shares of the trivial forecasts' and of the best known mode's.
OVER_TRIVIAL = 0.9
OVER_KNOWN = 0.65
# A known mode within this factor of its usual error, either way, needs no challenger.
FAMILIAR = 1.6


@dataclass(frozen=True, slots=True)
class Verdict:
    """What became of a challenger: a new mode, the id of a known one that serves as well, or neither."""

    reason: str
    errors: dict[str, float]
    created: Mode | None = None
    known: str | None = None


def learn(
    runs: Sequence[Window], pool: Pool, recipe: Recipe, device: str = "cpu", progress: Progress | None = None
) -> Mode:
    """Train a mode on the earlier frames and measure it on the later ones. `pool` is what it will join."""
    training, held_out = split(runs)
    checks = _checks(held_out, recipe)
    data = describe(training, same_nodes=len({run.nodes for run in runs}) == 1)
    parameters = train(training, data, recipe, device, progress)

    digest = hashlib.sha256(parameters.mask + parameters.gains.tobytes()).hexdigest()
    id = next(f"m-{digest[:length]}" for length in range(6, 65) if not pool.get(f"m-{digest[:length]}"))
    spaced = np.unique(np.linspace(0, len(checks) - 1, PROBES + 2)[1:-1].round().astype(int))
    probes = tuple(Probe(checks[at].past.copy(), checks[at].future.copy()) for at in spaced)
    blank = Calibration(np.zeros(1), 0, np.zeros((1, 1)))
    mode = Mode(id, None, 1, parameters, blank, probes, {}, sum(map(len, runs)), device)

    batch, truth = questions(checks)
    misses = Pool().run([mode], batch)[0] - truth
    errors = {
        "network": _error(parameters, misses),
        "last_value": _error(parameters, batch.last - truth),
        "mean": _error(parameters, parameters.centre - truth),
    }
    mode = replace(mode, calibration=_calibrate(parameters, misses))
    return replace(mode, errors=errors | {"probes": probe_error(pool.add(mode), mode)})


def challenge(
    runs: Sequence[Window], pool: Pool, recipe: Recipe, device: str = "cpu", progress: Progress | None = None
) -> Verdict:
    """Decide whether unlabelled runs deserve a mode of their own. Trains only if no known mode explains them."""
    rivals = [mode for mode in pool if all(map(mode.parameters.fits, runs))]
    try:
        held_out = _checks(split(runs)[1], recipe)
        batch, truth = questions(_checks(runs, recipe))
    except TooLittleDataError as error:
        return Verdict(str(error), {})
    if not np.nansum((batch.last - truth) ** 2):
        return Verdict("the values never change", {})
    if rivals:
        misses = pool.run(rivals, batch) - truth
        best = int(observed_mean((misses / describe(runs, same_nodes=False).scale) ** 2, (1, 2, 3, 4)).argmin())
        ratio = float(np.exp(observed_mean(rivals[best].excess(misses[best]))))
        if 1 / FAMILIAR < ratio < FAMILIAR:
            return Verdict("a known mode has its usual error here", {"over_usual": ratio}, known=rivals[best].id)

    mode = learn(runs, pool, recipe, device, progress)
    errors = {name: mode.errors[name] for name in ("network", "last_value", "mean")}
    if not errors["network"] < OVER_TRIVIAL * min(errors["last_value"], errors["mean"]):
        return Verdict("it is not clearly better than the last value and the mean", errors)
    if rivals:
        batch, truth = questions(held_out)
        scores = [_error(mode.parameters, forecast - truth) for forecast in pool.run(rivals, batch)]
        errors["best_known"] = min(scores)
        if not errors["network"] < OVER_KNOWN * errors["best_known"]:
            return Verdict("it is not clearly better than a known mode", errors, known=rivals[np.argmin(scores)].id)
    return Verdict("it beat the last value, the mean and every known mode", errors, created=mode)


def _checks(runs: Sequence[Window], recipe: Recipe) -> list[Probe]:
    count = int(np.clip(_CHECK_NODES // max(len(run.nodes) for run in runs), PROBES, CHECK_WINDOWS))
    probes = [probe for probe in Crops(runs, recipe.context).spaced(count, recipe.reach) if probe.answerable]
    if not probes:
        raise TooLittleDataError("no held-out window has a value both before and after its cut")
    return probes


def _error(parameters: Parameters, misses: Floats) -> float:
    return float(observed_mean((misses / parameters.scale) ** 2))


def _calibrate(parameters: Parameters, misses: Floats) -> Calibration:
    """From held-out `misses` [B, H, N, F]."""
    logs = np.log(parameters.frame_errors(misses) + ERROR_FLOOR)
    usual = observed_mean(logs, 0)
    known = np.flatnonzero(~np.isnan(usual))
    usual = np.interp(np.arange(len(usual)), known, usual[known])
    spread = float(np.sqrt(observed_mean(observed_mean(logs - usual, 1) ** 2)))

    distances = np.abs(misses / parameters.scale).transpose(1, 3, 0, 2)
    margin = np.array([[_quantile(cell) for cell in lead] for lead in distances])
    return Calibration(usual, spread, np.nan_to_num(np.fmax.accumulate(margin), nan=1.645))


def _quantile(distances: Floats) -> float:
    seen = distances[~np.isnan(distances)]
    return float(np.quantile(seen, 0.9)) if len(seen) else np.nan
