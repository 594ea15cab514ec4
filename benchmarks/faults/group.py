"""Faults of the consumer group, and replicas that come and go."""

import signal
from functools import partial
from pathlib import Path
from time import monotonic, sleep

import numpy as np
import psutil

from benchmarks.faults.broker import Broker
from benchmarks.faults.delivery import SAME_SEAT, Figures, frozen, stopped
from benchmarks.faults.feeder import known_mode
from benchmarks.faults.rig import BRIEF_SESSION, FROZEN, Rig, expect

SETTLE_SECONDS = 30


def one_three_one(
    broker: Broker, folder: Path, seed: int, assignor: str = "range", streams: int = 60, limit: float = SETTLE_SECONDS
) -> Figures:
    """Under load. The times run from a process's start or its SIGTERM, to when all are ready and nothing is behind."""
    settings = FROZEN, f"kafka.client.partition_assignment_strategy={assignor}"
    with Rig(broker, folder, seed, streams, partitions=6) as rig:
        first = rig.start(*settings, modes=[known_mode()])
        rig.feeder.send(130)
        rig.balanced(first)
        rig.feeder.start(20)
        rig.caught_up()

        others = [rig.start(*settings), rig.start(*settings)]
        out = rig.balanced(first, *others) + rig.caught_up()
        expect(sum(own.metric("msgode_streams") for own in rig.living) == streams, "a stream is held twice, or not")
        expect([len(pool) for pool in rig.pools()] == [1, 1, 1], "a new replica lacks the mode")

        begun = monotonic()
        first.process.terminate()
        stopped(others[0])
        rig.balanced(others[1])
        rig.caught_up()
        back = monotonic() - begun
        expect(max(out, back) < limit, f"settling took {out:.0f} and {back:.0f} s")
        return {"seconds, 1 to 3": round(out, 1), "seconds, 3 to 1": round(back, 1)} | rig.verify(settled_from=130)


def rebalances(broker: Broker, folder: Path, seed: int) -> Figures:
    """With an eager and a cooperative assignor, and then with a replica that dies while it restores."""
    figures: Figures = {}
    for assignor in "range", "cooperative-sticky":
        (own := folder / assignor).mkdir()
        figures |= {f"{name}, {assignor}": value for name, value in one_three_one(broker, own, seed, assignor).items()}
    with Rig(broker, folder, seed, 60, partitions=6) as rig:
        rig.feeder.start(20)
        rig.balanced(first := rig.start(FROZEN))
        rig.caught_up()
        doomed, third = rig.start(FROZEN, sabotage="die-restoring"), rig.start(FROZEN)
        expect(doomed.process.wait(90) == -signal.SIGKILL, "it did not die restoring")
        figures["seconds after a death in restoring"] = round(rig.balanced(first, third) + rig.caught_up(), 1)
        rig.verify()
    return figures


def zombies(broker: Broker, folder: Path, seed: int) -> Figures:
    """A replica is frozen past its session, another stalls past its poll interval, and a third is fenced."""
    settings = FROZEN, BRIEF_SESSION, "kafka.client.max_poll_interval_ms=8000"
    with Rig(broker, folder, seed, partitions=2) as rig:
        rig.feeder.start(30)
        rig.balanced(sleeper := rig.start(*settings, sabotage="stall", modes=[known_mode()]))
        rig.balanced(sleeper, other := rig.start(*settings))
        rig.caught_up()
        with frozen(psutil.Process(sleeper.process.pid)):
            rig.balanced(other)
            sleep(3)
            rig.caught_up()
            rig.feeder.stop()
            rig.caught_up()
            made, committed = len(rig.read().forecasts), rig.committed()
        rig.balanced(sleeper, other)
        late = len(rig.read().forecasts) - made
        expect(late <= len(rig.feeder.names), f"the old owner went on to publish {late} forecasts")
        expect(rig.committed() == committed, "the old owner moved the offsets")

        rig.feeder.start(30)
        sleeper.process.send_signal(signal.SIGUSR1)
        rig.balanced(other)
        rig.balanced(sleeper, other)
        stopped(sleeper)
        stopped(other)

        rig.balanced(fenced := rig.start(FROZEN, SAME_SEAT))
        rig.feeder.stop()
        rig.caught_up()
        successor = rig.start(FROZEN, SAME_SEAT)
        expect(fenced.process.wait(60) == 2 and "group_instance_id" in fenced.log, "the fenced replica did not end")
        rig.balanced(successor)
        rig.feeder.send(40)
        return {"published after the freeze": late} | rig.verify(settled_from=130)


def random_kills(broker: Broker, folder: Path, seed: int, kills: int = 20) -> Figures:
    """Two replicas learn four regimes. Each victim's successor has an empty disk, and sometimes both die."""
    rng = np.random.default_rng(seed)
    with Rig(broker, folder, seed, streams=24, partitions=4) as rig:
        start, done = partial(rig.start, BRIEF_SESSION), 0
        start(), start()
        rig.feeder.start(20)
        while done < kills:
            rig.feeder.speed = (1, 3, 6, -2)[4 * done // kills]
            rig.balanced(*rig.living)
            sleep(rng.uniform(0, 16))
            for victim in rng.permutation(rig.living)[: min(1 + (rng.random() < 0.25), kills - done)]:
                victim.process.kill()
                victim.process.wait()
                done += 1
                start()
            rig.audit()
        rig.balanced(*rig.living)
        figures = rig.verify()
        created = sum(event["event"] == "created" for event in rig.seen.events)
        expect(created, "no mode was learned, so none could be lost")
        return {"kills": done, "modes created": created, "modes at the end": len(rig.pools()[0])} | figures
