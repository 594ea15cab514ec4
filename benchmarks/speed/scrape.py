"""How long the daemon's HTTP endpoints take with many streams, while it is as busy as it can be."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from time import perf_counter, sleep

import numpy as np

import msgode
from benchmarks.processes import Daemon
from benchmarks.speed.bench import Bench, Row


def measure(bench: Bench) -> Iterator[Row]:
    """The pool holds copies of one mode. Times are those that a client sees."""
    for streams, modes in ((10, 1),) if bench.quick else ((100, 40), (10_000, 1)):
        with tempfile.TemporaryDirectory() as scratch:
            for number in range(modes):
                msgode.Store(Path(scratch, "state")).save(replace(bench.mode, id=f"m-{number:06x}"))
            simulator = f"simulator={{systems: [S4], streams: {streams}, rate: 0}}"
            with Daemon(Path(scratch), simulator, "training.enabled=false") as daemon:

                def counted(daemon: Daemon = daemon, streams: int = streams) -> bool:
                    return daemon.metric("msgode_forecasts_total") >= 2 * streams

                daemon.wait_for(counted, 900, "two forecasts of every stream", 1)
                for path in "/metrics", "/status":
                    times = []
                    for _ in range(bench.size(100, 3)):
                        begun, (_, body) = perf_counter(), daemon.get(path)
                        times.append(1000 * (perf_counter() - begun))
                        sleep(0.2)
                    yield {
                        "Path": f"`{path}`",
                        "Streams": f"{streams:,}",
                        "Modes": f"{modes}",
                        "kB": f"{len(body) / 1000:.0f}",
                        "Median, ms": f"{np.median(times):.0f}",
                        "95%, ms": f"{np.quantile(times, 0.95):.0f}",
                        "Longest, ms": f"{max(times):.0f}",
                    }
