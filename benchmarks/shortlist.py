"""The shortlist against the full search, with 100 modes: python -m benchmarks.shortlist OUT [--quick]

Modes join one at a time, as in the daemon. The windows come from runs that no mode was trained on.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from time import process_time
from typing import Any

import numpy as np
import torch

from benchmarks import parallel
from benchmarks.classifiers import Nearest, Replay
from benchmarks.unlabelled.scenarios import RUN_FRAMES, Stretch, particle_runs, rings
from msgode.daemon.selection import costs
from msgode.model.learning import learn
from msgode.model.mode import Mode
from msgode.model.pool import Pool
from msgode.model.shortlist import LARGE_POOL, LENGTH, Shortlist, batches, design, standardiser
from msgode.model.summary import summarise
from msgode.model.training import Recipe
from msgode.model.window import Window
from msgode.streams.particles import System

MODES, TRAINING_RUNS, TEST_RUNS, CONTEXT, STEPS = 100, 15, 10, 30, 100
COLUMNS = {
    "Shortlist": "{shortlist:.1%}",
    "Its length": "{length:.0f}",
    f"GCL alone, top {LENGTH}": "{gcl:.1%}",
    "Replay": "{replay:.1%}",
    "Nearest": "{nearest:.1%}",
    "It holds the true mode": "{true:.1%}",
    "The full search finds it": "{found:.1%}",
    "Error over the full search's": "{error:.2f}",
    "Update, s": "{update:.2f}",
}


def _rings(count: int, rng: np.random.Generator) -> list[list[Stretch]]:
    """Each with its own pace, damping and coupling, and its own spread of pace over the nodes."""
    regimes = np.exp(rng.uniform(np.log([0.7, 0.2, 0.1]), np.log([4, 3, 3]), (count, 3)))
    runs = TRAINING_RUNS + TEST_RUNS
    states = rings(rng, regimes[None], runs * RUN_FRAMES)[0]
    return [[Stretch(part, None, "", 0) for part in np.split(own, runs)] for own in states]


def _particles(count: int, rng: np.random.Generator) -> list[list[Stretch]]:
    """A grid so fine that neighbours are hard to tell apart, and a daemon would have given many of them one mode."""
    grid = product(np.geomspace(0.003, 1.5, 10), (0.5, 1, 2, 4, 8), ("spring", "charge"))
    systems = [System(force, box, strength) for strength, box, force in grid][:count]
    return [particle_runs("", system, TRAINING_RUNS + TEST_RUNS, 5, rng) for system in systems]


FAMILIES = {"oscillators": _rings, "particles": _particles}


def measure(family: str, seeds: Sequence[int], count: int, steps: int) -> dict[str, Any]:
    rng, modes, windows = np.random.default_rng(1), [], []
    for stretches in FAMILIES[family](count, rng):
        runs = [stretch.window() for stretch in stretches]
        mode = learn(runs[:TRAINING_RUNS], Pool(), Recipe(CONTEXT, 20, steps))
        modes.append(replace(mode, id=f"m-{len(modes)}"))
        windows += [run[: rng.integers(CONTEXT, RUN_FRAMES)][-CONTEXT:] for run in runs[TRAINING_RUNS:]]
    trials = Pool(modes).trials(windows)
    cost = np.array([list(costs(trial).values()) for trial in trials])
    errors = np.array([trial.errors for trial in trials if trial])
    return {"seeds": [_compare(modes, windows, cost, errors, seed) for seed in seeds]}


def _compare(
    modes: list[Mode], windows: list[Window], cost: np.ndarray, errors: np.ndarray, seed: int
) -> dict[str, float]:
    order, shortlist = [modes[at] for at in np.random.default_rng(seed).permutation(len(modes))], None
    for count in range(LARGE_POOL, len(modes) + 1):
        began = process_time()
        shortlist = Shortlist.of(Pool(order[:count]), shortlist, seed)
    figures = {"update": process_time() - began}
    assert shortlist
    listed = np.array([[mode in few for mode in modes] for few in (shortlist.pick(w, modes) for w in windows)])
    rows, chosen, true = np.arange(len(windows)), cost.argmin(1), np.repeat(np.arange(len(modes)), TEST_RUNS)
    learned = [shortlist.rankings(window, modes)[0][:LENGTH] for window in windows]
    short = np.where(listed, cost, np.inf).argmin(1)
    figures |= {
        "shortlist": listed[rows, chosen].mean(),
        "length": listed.sum(1).mean(),
        "gcl": np.mean([modes[at].id in own for at, own in zip(chosen, learned, strict=True)]),
        "true": listed[rows, true].mean(),
        "found": (chosen == true).mean(),
        "error": errors[rows, short].mean() / errors[rows, chosen].mean(),
    }
    for name, rival in ("replay", Replay), ("nearest", Nearest):
        ranks = _ranks(rival, order, windows, seed)
        figures[name] = float(np.mean([order.index(modes[at]) in own for at, own in zip(chosen, ranks, strict=True)]))
    return figures


def _ranks(rival: type[Replay | Nearest], order: list[Mode], windows: list[Window], seed: int) -> list[list[int]]:
    """Another classifier's shortlists, after the same batches."""
    scaled, rng = standardiser(order[:LARGE_POOL]), np.random.default_rng(seed)
    learner = rival(design(order[0].summaries.shape[1], len(order)), seed)
    for count in range(LARGE_POOL, len(order) + 1):
        summaries = {label: scaled(mode.summaries) for label, mode in enumerate(order[:count])}
        for batch in batches(summaries, LARGE_POOL if count == LARGE_POOL else 1, rng):
            learner.learn(*batch)
    with torch.no_grad():
        return learner.scores(scaled(np.stack([summarise(window) for window in windows]))).topk(LENGTH)[1].tolist()


def main(argv: Sequence[str] | None = None) -> None:
    parser = parallel.parser(__doc__, "few modes, barely trained: its figures mean nothing")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    arguments = parser.parse_args(argv)
    size = (LARGE_POOL + 1, 1) if arguments.quick else (MODES, STEPS)
    done = parallel.results(
        {name: partial(measure, name, arguments.seeds, *size) for name in arguments.families}, arguments
    )
    print(parallel.table(COLUMNS, {name: own["seeds"] for name, own in done.items()}))


if __name__ == "__main__":
    main()
