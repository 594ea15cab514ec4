"""Training and forecasting on a GPU, in seconds on the wall once it is warm."""

from collections.abc import Iterator
from dataclasses import replace
from time import perf_counter

import numpy as np
import torch

from benchmarks.speed.bench import Bench, Row
from msgode.model.assembly import assemble
from msgode.model.batch import ahead
from msgode.model.learning import learn
from msgode.model.pool import Pool

COPIES, PASSES = 8, 10


def measure(bench: Bench) -> Iterator[Row]:
    if not torch.cuda.is_available():
        yield {"GPU": "None was found"}
        return
    task = bench.task
    learn(task.training.windows, Pool(), replace(task.recipe(0), steps=20), "cuda")
    for steps in (60,) if bench.quick else (500, None):
        start = perf_counter()
        mode = learn(task.training.windows, Pool(), replace(task.recipe(0), steps=steps), "cuda")
        trained, runs = perf_counter() - start, task.test.windows
        network = assemble([mode.parameters], mode.parameters.data.kinds, device="cuda")
        on_gpu = network.forecast(ahead(runs * COPIES, task.horizon))[0, : len(runs)]
        start = perf_counter()
        for _ in range(PASSES):
            network.forecast(ahead(runs * COPIES, task.horizon))
        rate = PASSES * COPIES * len(runs) / (perf_counter() - start)
        on_cpu = np.stack(Pool([mode]).forecast([mode] * len(runs), runs, task.horizon))
        yield {
            "GPU": torch.cuda.get_device_name(),
            "Steps": str(steps or "default"),
            "A mode, s": f"{trained:.1f}",
            "Its error": f"{task.score(on_cpu)['mse']:.3g}",
            "Forecasts a second": f"{rate:,.0f}",
            "Furthest from the CPU's, in deviations": f"{(np.abs(on_gpu - on_cpu) / mode.scaler.scale).max():.1g}",
        }
