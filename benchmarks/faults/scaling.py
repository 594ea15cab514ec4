"""How much faster two replicas work through a backlog than one, and where the cores' time goes."""

import signal
from pathlib import Path
from statistics import median
from time import monotonic

import psutil

from benchmarks.faults.broker import Broker
from benchmarks.faults.delivery import Figures
from benchmarks.faults.feeder import known_mode
from benchmarks.faults.rig import FROZEN, Rig
from benchmarks.processes import wait_for

STREAMS, FRAMES, ROUNDS = 120, 2500, 3


def scaling(broker: Broker, folder: Path, seed: int) -> Figures:
    """One and two take turns. Each figure is the median of the rounds."""
    rounds = [[_drain(broker, folder / f"{turn}-{count}", seed, count) for count in (1, 2)] for turn in range(ROUNDS)]
    figures: Figures = {"times one": round(median(two[0] / one[0] for one, two in rounds), 2)}
    for count, own in enumerate(zip(*rounds, strict=True), 1):
        rate, daemons, java = map(median, zip(*own, strict=True))
        figures[f"{count}"] = f"{rate:.0f} forecasts a second; cores: replicas {daemons:.2f}, broker {java:.2f}"
    return figures


def _drain(broker: Broker, folder: Path, seed: int, count: int) -> tuple[float, float, float]:
    """Forecasts a second, and the cores that the replicas and the broker took."""
    folder.mkdir()
    with Rig(broker, folder, seed, STREAMS, partitions=4) as rig:
        # They are frozen while the backlog is written, so their session must outlast that.
        settings = FROZEN, "kafka.client.session_timeout_ms=120000"
        rig.balanced(*(daemons := [rig.start(*settings, modes=[known_mode()]) for _ in range(count)]))
        rig.feeder.send(200)
        rig.feeder.stop()
        rig.caught_up()
        for daemon in daemons:
            daemon.process.send_signal(signal.SIGSTOP)
        rig.feeder.send(FRAMES)
        rig.feeder.stop()
        processes = [psutil.Process(own.process.pid) for own in (*daemons, broker)]
        before, begun = [sum(own.cpu_times()[:2]) for own in processes], monotonic()
        for daemon in daemons:
            daemon.process.send_signal(signal.SIGCONT)
        total = STREAMS * rig.feeder.frames
        wait_for(lambda: sum(own.metric("msgode_observations_total") for own in daemons) >= total, 600, "the end", 0.25)
        seconds = monotonic() - begun
        *own, java = (sum(process.cpu_times()[:2]) - then for process, then in zip(processes, before, strict=True))
        rig.verify(disturbed=False)
        return STREAMS * FRAMES / 10 / seconds, sum(own) / seconds, java / seconds
