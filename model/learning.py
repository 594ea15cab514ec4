"""From runs of one regime to a checked mode: train it, then measure and calibrate it on held-out windows."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from msgode.model import signature
from msgode.model.calibration import calibrate, motion_of
from msgode.model.dataset import Crops, TooLittleDataError, describe, questions, split, spread_over
from msgode.model.forgetting import probe_error
from msgode.model.mode import Calibration, Description, Mode, Parameters, Probe
from msgode.model.pool import Pool
from msgode.model.summary import summarise
from msgode.model.training import Progress, Recipe, train
from msgode.model.window import Window

CHECK_WINDOWS = 192
PROBES = 8
SUMMARIES = 96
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
    taken = {id for mode in pool for id in (mode.id, *mode.absorbed)}
    id = next(f"m-{digest[:length]}" for length in range(6, 65) if f"m-{digest[:length]}" not in taken)
    probes = tuple(Probe(held[at].past.copy(), held[at].future.copy()) for at in spread_over(len(held), PROBES))
    pasts = [probe.past for probe in checks(runs, recipe)]
    # The shortest pasts are those at the start of a run, which the engine never judges.
    shortest = min(signature.FRAMES // 2, max(map(len, pasts)))
    pasts = [past for past in pasts if len(past) >= shortest]
    blank = Calibration(np.zeros(1), 0, np.zeros((1, 1)), motion_of(signature.signatures(pasts), parameters.data))
    summaries = np.stack([summarise(pasts[at]) for at in spread_over(len(pasts), SUMMARIES)])
    scale, frames = parameters.data.scaler.scale, sum(map(len, runs))
    mode = Mode(id, None, 1, parameters, blank, probes, scale, {}, frames, device, summaries)

    batch, truth = questions(held)
    misses = Pool().run([mode], batch)[0] - truth
    errors = {
        "network": mode.error(misses),
        "last_value": mode.error(batch.last - truth),
        "mean": mode.error(mode.scaler.centres(batch)[:, None] - truth),
    }
    batch, truth = questions(fitted)
    mode = replace(mode, errors=errors, calibration=calibrate(mode, misses, Pool().run([mode], batch)[0] - truth))
    return replace(mode, errors=errors | {"probes": probe_error(pool.add(mode), mode)})


def next_version(old: Mode, new: Mode) -> Mode:
    """`new` in the place of `old`. It answers for the old probes, so that any loss on them counts as forgetting."""
    errors = new.errors | {"probes": old.errors["probes"]}
    renewed = replace(new, id=old.id, name=old.name, version=old.version + 1, absorbed=old.absorbed)
    return replace(renewed, probes=old.probes, probe_scale=old.probe_scale, errors=errors)


def checks(runs: Sequence[Window], recipe: Recipe) -> list[Probe]:
    """Windows spread over `runs`, to measure a mode on."""
    count = int(np.clip(_CHECK_NODES // max(len(run.nodes) for run in runs), PROBES, CHECK_WINDOWS))
    probes = [probe for probe in Crops(runs, recipe.context).spaced(count, recipe.reach) if probe.answerable]
    if not probes:
        raise TooLittleDataError("too few windows have values both before and after their cut")
    return probes
