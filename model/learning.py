"""From runs of one regime to a checked mode: train it, then measure and calibrate it on held-out windows."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from msgode.model.dataset import Crops, TooLittleDataError, describe, questions, split, spread_over
from msgode.model.forgetting import probe_error
from msgode.model.missing import observed_mean
from msgode.model.mode import Calibration, Description, Mode, Parameters, Probe
from msgode.model.pool import Pool
from msgode.model.training import Progress, Recipe, train
from msgode.model.window import Floats, Window

CHECK_WINDOWS = 192
PROBES = 8
_CHECK_NODES = 8192


def learn(
    runs: Sequence[Window],
    pool: Pool,
    recipe: Recipe,
    device: str = "cpu",
    progress: Progress | None = None,
    trainer: Callable[[Sequence[Window], Description, Recipe, str, Progress | None], Parameters] = train,
) -> Mode:
    """Train a mode on the earlier frames and measure it on the later ones. `pool` is what it will join."""
    training, held_out = split(runs)
    fitted, held = checks(training, recipe), checks(held_out, recipe)
    data = describe(training, same_nodes=len({run.nodes for run in runs}) == 1)
    parameters = trainer(training, data, recipe, device, progress)

    digest = hashlib.sha256(parameters.mask + parameters.gains.tobytes()).hexdigest()
    id = next(f"m-{digest[:length]}" for length in range(6, 65) if not pool.get(f"m-{digest[:length]}"))
    spaced = spread_over(len(held), PROBES)
    probes = tuple(Probe(held[at].past.copy(), held[at].future.copy()) for at in spaced)
    blank = Calibration(np.zeros(1), 0, np.zeros((1, 1)))
    mode = Mode(id, None, 1, parameters, blank, probes, data.scaler.scale, {}, sum(map(len, runs)), device)

    batch, truth = questions(held)
    misses = Pool().run([mode], batch)[0] - truth
    errors = {
        "network": mode.error(misses),
        "last_value": mode.error(batch.last - truth),
        "mean": mode.error(mode.scaler.centres(batch)[:, None] - truth),
    }
    batch, truth = questions(fitted)
    mode = replace(mode, errors=errors, calibration=_calibrate(mode, misses, Pool().run([mode], batch)[0] - truth))
    return replace(mode, errors=errors | {"probes": probe_error(pool.add(mode), mode)})


def checks(runs: Sequence[Window], recipe: Recipe) -> list[Probe]:
    """Windows spread over `runs`, to measure a mode on."""
    count = int(np.clip(_CHECK_NODES // max(len(run.nodes) for run in runs), PROBES, CHECK_WINDOWS))
    probes = [probe for probe in Crops(runs, recipe.context).spaced(count, recipe.reach) if probe.answerable]
    if not probes:
        raise TooLittleDataError("too few windows have values both before and after their cut")
    return probes


def _calibrate(mode: Mode, misses: Floats, fitted: Floats) -> Calibration:
    """From the `misses` [B, H, N, F] on held-out windows, and those on training windows.

    The held-out windows are few and may all be calm. So the training windows set a floor under the usual error and
    its spread, though never a ceiling.
    """
    usuals, spreads = [], []
    for logs in mode.log_errors(misses), mode.log_errors(fitted):
        usual = observed_mean(logs, 0)
        known = np.flatnonzero(~np.isnan(usual))
        usuals.append(np.interp(np.arange(misses.shape[1]), known, usual[known]))
        spreads.append(float(np.sqrt(observed_mean(observed_mean(logs - usual, 1) ** 2))))

    distances = np.abs(misses / mode.scaler.scale).transpose(1, 3, 0, 2)
    margin = np.array([[_quantile(cell) for cell in lead] for lead in distances])
    return Calibration(np.max(usuals, 0), max(spreads), np.nan_to_num(np.fmax.accumulate(margin), nan=1.645))


def _quantile(distances: Floats) -> float:
    seen = distances[~np.isnan(distances)]
    return float(np.quantile(seen, 0.9)) if len(seen) else np.nan
