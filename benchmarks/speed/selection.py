"""Choosing a mask for one window, from 1 to 100."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle

import numpy as np

from benchmarks.shortlist import FAMILIES, TRAINING_RUNS
from benchmarks.speed.bench import SEED, Bench, Row, race
from benchmarks.speed.network import forecasting
from msgode.daemon.decision import THOROUGH
from msgode.daemon.selection import Field, costs
from msgode.model.learning import learn
from msgode.model.mode import Mode
from msgode.model.pool import Pool
from msgode.model.shortlist import LARGE_POOL, Shortlist
from msgode.model.training import Recipe


def _modes(count: int, steps: int) -> list[Mode]:
    """Of different systems, since that decides how long a shortlist is. How well they are trained does not."""
    systems = FAMILIES["particles"](count, np.random.default_rng(SEED))
    return [learn([run.window() for run in runs[:TRAINING_RUNS]], Pool(), Recipe(30, 20, steps)) for runs in systems]


def measure(bench: Bench) -> Iterator[Row]:
    modes = bench.kept("pool", partial(_modes, bench.size(100, LARGE_POOL), bench.size(20, 1)))
    pool, windows = Pool(modes), cycle(bench.windows)
    shortlist = Shortlist.of(pool, None, 0)
    assert shortlist

    def whole(pool: Pool) -> None:
        costs(pool.trials([next(windows)])[0])

    def as_the_daemon() -> None:
        for turn in range(THOROUGH):
            field = Field(next(windows), pool, None)
            few = field.few(shortlist)
            for tried in [few] if turn or few == field.modes else [few, field.modes]:
                costs(pool.trials([field.window], [tried])[0])

    works = {"A lone forecast": forecasting(bench.mode, bench.windows[:1], bench.task.horizon)}
    works |= {f"Among {count}, every mask": partial(whole, Pool(modes[:count])) for count in (1, 8, 32, len(modes))}
    settled = f"Among {len(modes)}, as the daemon does for a settled stream"
    seconds = race(works | {settled: as_the_daemon}, bench.rounds)
    seconds[settled] /= THOROUGH
    for name, own in seconds.items():
        yield {
            "Work": name,
            "ms": f"{1000 * own:.2f}",
            "In lone forecasts": f"{own / seconds['A lone forecast']:.1f}",
            "In choices among 8": f"{own / seconds['Among 8, every mask']:.1f}",
        }
