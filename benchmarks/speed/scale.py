"""How the engine's time and memory grow. Each case runs in a new process, and hands in records that are decoded."""

import gc
import multiprocessing
import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from time import process_time

import msgspec

import msgode
from benchmarks.processes import peak_megabytes
from benchmarks.speed.bench import DEFAULT, Bench, Load, Row
from msgode.daemon.compute import one_thread
from msgode.daemon.engine import Engine
from msgode.model.pool import Pool
from msgode.streams.records import Forecast
from msgode.streams.transport import BATCH

# More streams than this are copies under other names.
SIMULATED = 50


def _serve(mode: msgode.Mode, load: Load, streams: int, frames: int) -> tuple[float, float, float]:
    """CPU-seconds per forecast, and the peak memory before and after. Frames are kept for training, but none is run."""
    gc.set_threshold(100_000)
    simulated = list(load.records(min(streams, SIMULATED), frames))
    before, seconds, made = peak_megabytes(os.getpid()), 0.0, 0
    with one_thread():
        for _ in range(max(100 // streams, 1) if frames < 1000 else 1):
            engine = Engine(msgode.load_settings(None, load.settings), Pool([mode]))
            records = (
                msgspec.structs.replace(record, stream=f"{record.stream}/{copy}")
                for record in simulated
                for copy in range(max(streams // SIMULATED, 1))
            )
            while batch := list(islice(records, BATCH)):
                start = process_time()
                made += sum(isinstance(output, Forecast) for output in engine.step(batch).outputs)
                seconds += process_time() - start
            del engine
    return seconds / made, before, peak_megabytes(os.getpid())


def _apart(mode: msgode.Mode, load: Load, streams: int, frames: int) -> Row:
    with multiprocessing.get_context("spawn").Pool(1) as process:
        seconds, before, peak = process.apply(_serve, (mode, load, streams, frames))
    return {
        "A forecast, µs": f"{1e6 * seconds:,.0f}",
        "Peak MB": f"{peak:,.0f}",
        "Of it added": f"{peak - before:,.0f}",
    }


def by_streams(bench: Bench) -> Iterator[Row]:
    for streams in (1,) if bench.quick else (1, 10, 100, 1000, 10_000):
        yield {"Streams": f"{streams:,}"} | _apart(bench.mode, DEFAULT, streams, bench.size(200, 30))


def by_context(bench: Bench) -> Iterator[Row]:
    for context in (100,) if bench.quick else (50, 500, 5000):
        load = replace(DEFAULT, context=context)
        yield {"Context": f"{context:,}"} | _apart(bench.mode, load, 10, bench.size(10_000, 30))
