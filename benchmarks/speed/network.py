"""The masked network alone: beside its peers, and on larger inputs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.continual.peers import last_value, mean
from benchmarks.continual.tasks import make_task
from benchmarks.continual.variants import PAPERS, learn_variant
from benchmarks.speed.bench import BOLT_BATCH, SEED, Bench, Row, race
from msgode.model.learning import learn
from msgode.model.mode import Mode
from msgode.model.pool import Pool
from msgode.model.window import Window


def forecasting(mode: Mode, windows: Sequence[Window], horizon: int) -> Callable[[], object]:
    return partial(Pool([mode]).forecast, [mode] * len(windows), windows, horizon)


def beside_peers(bench: Bench) -> Iterator[Row]:
    task, windows = bench.task, bench.windows
    [papers] = bench.kept("paper", lambda: [learn_variant(replace(PAPERS, epochs=bench.size(20, 2)), task, 0, 0)])
    models = {
        "MS-GODE": (partial(forecasting, bench.mode, horizon=task.horizon), len(windows)),
        "The paper's settings": (partial(forecasting, papers, horizon=task.horizon), len(windows)),
    }
    if bench.has_bolt:
        models["Chronos-Bolt-tiny"] = bench.bolt, min(BOLT_BATCH, len(windows))
    works = {(name, size): make(windows[:size]) for name, (make, batch) in models.items() for size in (1, batch)}
    seconds = race(works, bench.rounds)
    scored = replace(task, future=task.future[: len(windows)])
    for name, (make, batch) in models.items():
        error = scored.score(np.stack(make(windows)()))["mse"]
        yield _row(name, f"{1000 * seconds[name, 1]:.2f}", f"{batch / seconds[name, batch]:,.0f}", error)
    for name, guess in ("The last value", last_value), ("The mean", mean):
        yield _row(name, "", "", scored.score(guess(task)[: len(windows)])["mse"])


def _row(name: str, alone: str, batched: str, error: float) -> Row:
    return {"Forecaster": name, "Alone, ms": alone, "Batched, a second": batched, "Error": f"{error:.3g}"}


def ring(window: Window, nodes: int) -> Window:
    """The window's nodes over and over, each linked to its two neighbours."""
    columns = np.arange(nodes) % len(window.nodes)
    edges = tuple((node, (node + hop) % nodes, "1") for node in range(nodes) for hop in (-1, 1))
    names = tuple(map(str, range(nodes)))
    return Window(window.values[:, columns], window.times[:, columns], [edges] * len(window), names, window.step)


def by_size(bench: Bench) -> Iterator[Row]:
    cells = make_task("EGFR1", SEED, 0.1 if bench.quick else 1)
    recipe = replace(cells.recipe(0), steps=bench.size(200, 2))
    [egfr] = bench.kept("EGFR", lambda: [learn(cells.training.windows, Pool(), recipe)])
    horizon = bench.task.horizon
    cases = {f"Ring of {n:,}": (bench.mode, ring(bench.windows[0], n), horizon) for n in (3, 10, 30, 100, 300, 1000)}
    cases["EGFR, 106 species, horizon 24"] = egfr, cells.test.windows[0], cells.horizon
    for name, (mode, window, horizon) in cases.items():
        nodes = len(window.nodes)
        batch = max(1280 // nodes, 4)
        seconds = race({size: forecasting(mode, [window] * size, horizon) for size in (1, batch)}, bench.size(3, 1))
        yield {
            "Nodes": name,
            "Edges": f"{len(window.edges[-1] or ()):,}",
            "Alone, ms": f"{1000 * seconds[1]:.1f}",
            "Batched, a second": f"{batch / seconds[batch]:,.0f}",
            "Batched, µs per node": f"{1e6 * seconds[batch] / batch / nodes:.0f}",
        }
