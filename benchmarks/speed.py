"""Forecasts per CPU-second on one core, through each interface: python -m benchmarks.speed [--quick]"""

import argparse
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from time import process_time

import numpy as np
import psutil

import msgode
from benchmarks.processes import Daemon, broker, child_seconds, command, on_kafka, send
from msgode.daemon.compute import one_thread
from msgode.daemon.engine import Engine
from msgode.daemon.forecasts import window_of
from msgode.model.pool import Pool
from msgode.streams import wire
from msgode.streams.records import Forecast
from msgode.streams.runs import gather
from msgode.streams.transport import BATCH

SYSTEM = "S7"


def simulated(seed: int, **options: int) -> list[msgode.Observation]:
    return list(msgode.simulate(msgode.Simulation(systems=(SYSTEM,), repeat=False, seed=seed, **options)))


def show(what: str, forecasts: int, seconds: float, note: str = "") -> None:
    print(f"{what:<52}{forecasts / seconds:>9,.0f} /s  {note}", flush=True)


def timed(work: Callable[[], object], repeats: int = 1) -> float:
    start = process_time()
    for _ in range(repeats):
        work()
    return process_time() - start


def network(mode: msgode.Mode, scale: int) -> None:
    pool = Pool([mode])
    stretches = gather(simulated(2, runs=256, frames=50), None, 50).stretches
    pasts = [window_of(tick) for _, tick in stretches]
    pool.forecast([mode], pasts[:1], 20)
    for label, batch, repeats in ("alone", pasts[:1], 100 * scale), ("256 windows at once", pasts, 4 * scale):
        seconds = timed(lambda batch=batch: pool.forecast([mode] * len(batch), batch, 20), repeats)
        show(f"network, {label}", len(batch) * repeats, seconds)
    for nodes in 100, 1000:
        ring = tuple((node, (node + hop) % nodes, "1") for node in range(nodes) for hop in (-1, 1))
        first = pasts[0]
        wide = replace(
            first,
            values=np.tile(first.values, (1, nodes // 5, 1)),
            times=np.tile(first.times, (1, nodes // 5)),
            edges=[ring] * len(first),
            nodes=tuple(map(str, range(nodes))),
        )
        pool.forecast([mode], [wide], 20)
        seconds = timed(lambda wide=wide: pool.forecast([mode], [wide], 20), 5 * scale)
        show(f"network, alone, a ring of {nodes} nodes", 5 * scale, seconds)


def engine(mode: msgode.Mode, streams: int, runs: int) -> None:
    records = simulated(3, streams=streams, runs=runs, frames=200)
    running = Engine(msgode.load_settings(None, ["training.enabled=false"]), Pool([mode]))
    made = served = 0
    start, before = process_time(), psutil.Process().memory_info().rss
    for at in range(0, len(records), BATCH):
        for output in running.step(records[at : at + BATCH]).outputs:
            if isinstance(output, Forecast):
                made, served = made + 1, served + (output.mode is not None)
    seconds, grown = process_time() - start, psutil.Process().memory_info().rss - before
    show(f"engine, {streams} streams", made, seconds, f"{served / made:.0%} by a mode, {grown / 1e6:+,.0f} MB")


def commands(mode: msgode.Mode, scale: int, kafka: bool) -> None:
    """Whole processes, start-up included."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        msgode.Store(folder).save(mode)
        common = ["--set", f"state_dir={folder}", "--set", "training.enabled=false"]
        streams, runs = 100, 2 * scale
        recording = folder / "recording.jsonl"
        recording.write_bytes(b"\n".join(map(wire.encode, simulated(4, streams=streams, runs=runs, frames=200))))
        forecasts = streams * runs * 19
        for name, out, count in ("replay", "out", forecasts), ("predict", "out.jsonl", streams * runs):
            start = child_seconds()
            arguments = [command("msgode"), name, recording, "--out", folder / out, *common]
            subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)
            show(f"msgode {name}, {streams * runs * 200:,} records", count, child_seconds() - start, "with start-up")
        if not kafka:
            return
        with broker() as address:
            send(recording, address)
            with Daemon(folder, *on_kafka(address), f"state_dir={folder}", "training.enabled=false") as daemon:
                daemon.wait_for(lambda: daemon.metric("msgode_forecasts_total") > 0, 60, "the first forecast")
                made, start = daemon.metric("msgode_forecasts_total"), daemon.metric("process_cpu_seconds_total")
                daemon.wait_for(lambda: daemon.metric("msgode_forecasts_total") >= forecasts, 600, "all forecasts")
                seconds = daemon.metric("process_cpu_seconds_total") - start
            show(f"msgode-daemon through Kafka, {streams} streams", forecasts - made, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a fifth of the work, and no broker")
    quick = parser.parse_args().quick
    scale = 1 if quick else 5
    with one_thread():
        data, start = simulated(1, runs=13), process_time()
        mode = msgode.learn(data, SYSTEM)
        print(f"a mode from {mode.frames} frames on {mode.device}: {process_time() - start:.1f} CPU-seconds")
        network(mode, scale)
        for streams, runs in (1, 8 * scale), (100, scale), (200 * scale, 1):
            engine(mode, streams, runs)
    commands(mode, scale, kafka=not quick)


if __name__ == "__main__":
    main()
