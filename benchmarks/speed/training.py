"""Training: windows per CPU-second over a whole course, and the time to a mode that beats the linear fallback."""

from collections.abc import Iterator, Sequence
from time import process_time

import numpy as np

import msgode
from benchmarks.continual.tasks import make_task
from benchmarks.continual.variants import PAPERS, Variant, Varied
from benchmarks.speed.bench import SEED, SYSTEM, Bench, Row
from msgode.daemon.compute import recipe_of
from msgode.daemon.forecasts import window_of
from msgode.daemon.replay import replay
from msgode.model.dataset import Crops, describe
from msgode.model.pool import Pool
from msgode.model.training import Lesson, Recipe, batch_size, fit, lessons
from msgode.model.window import Window
from msgode.streams.runs import gather


def _observations(seed: int, runs: int, frames: int) -> list[msgode.Observation]:
    return list(
        msgode.simulate(msgode.Simulation(systems=(SYSTEM,), runs=runs, frames=frames, repeat=False, seed=seed))
    )


def steps(bench: Bench) -> Iterator[Row]:
    cells, task = make_task("EGFR1", SEED, 0.1 if bench.quick else 1), bench.task
    streamed = [window_of(tick) for _, tick in gather(_observations(SEED, 13, 120), None, 50).stretches]
    cases = {
        "S4 as in the paper's sequences": (Variant(""), task.training.windows, task.recipe(0), 500),
        "The same with the paper's settings": (PAPERS, task.training.windows, task.recipe(0), 20),
        "S4 from 1,560 frames, default window": (Variant(""), streamed, recipe_of(msgode.Settings()), 500),
        "EGFR, 106 species": (Variant(""), cells.training.windows, cells.recipe(0), 300),
    }
    for name, (variant, runs, recipe, count) in cases.items():
        _course(variant, runs, recipe, 2)
        windows, seconds = _course(variant, runs, recipe, bench.size(count, 2))
        yield {
            "Data": name,
            "Windows a step": str(windows),
            "A step, ms": f"{1000 * seconds:.1f}",
            "Windows a second": f"{windows / seconds:,.0f}",
        }


def _course(variant: Variant, runs: Sequence[Window], recipe: Recipe, count: int) -> tuple[int, float]:
    """The batch and the mean CPU-seconds of a step, with its sampling and its update."""
    rng, crops = np.random.default_rng(0), Crops(runs, recipe.context)
    trainee = Varied(variant, runs[0].features, describe(runs, same_nodes=True), rng)
    course = list(lessons(np.arange(count) / count, recipe.reach))
    if variant.rate:
        course = [Lesson(recipe.reach, variant.rate)] * count
    start = process_time()
    fit(trainee, crops, course, rng)
    return batch_size(crops.nodes, len(crops)), (process_time() - start) / count


def first_mode(bench: Bench) -> Iterator[Row]:
    """From the least data that the daemon trains on. It is scored on other runs, from which the fallback learns."""
    frozen = msgode.load_settings(None, ["training.enabled=false"])
    settings = msgode.load_settings(None, ["training.device=cpu", f"training.steps={60 if bench.quick else ''}"])
    for seed in range(SEED, SEED + bench.size(3, 1)):
        data, start = _observations(seed, 13, 120), process_time()
        mode = msgode.learn(data, SYSTEM, settings=settings)
        seconds = process_time() - start
        later = _observations(seed + 100, bench.size(25, 3), 120)
        errors = replay(later, frozen, Pool([mode]), lambda _: None).errors_with_mode
        yield {"Seed": str(seed), "CPU-seconds": f"{seconds:.1f}"} | {
            label: f"{errors[name] or np.nan:.3g}"
            for name, label in (("network", "The mode alone"), ("linear", "The fallback"), ("last_value", "Last value"))
        }
