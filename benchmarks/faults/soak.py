"""Half an hour of random faults around one replica that lives through all of it."""

import signal
from collections import Counter
from pathlib import Path
from time import monotonic, sleep

import numpy as np
import psutil

from benchmarks.faults.broker import Broker
from benchmarks.faults.delivery import Figures, frozen, stopped
from benchmarks.faults.feeder import message
from benchmarks.faults.modes import trainer_of
from benchmarks.faults.rig import Rig, Usage, expect

MINUTES = 30
FAULTS = "kill", "stop", "freeze", "broker-kill", "broker-freeze", "refuse", "junk", "trainer", "strangers"


def soak(broker: Broker, folder: Path, seed: int, minutes: float = MINUTES) -> Figures:
    """Its usage is read after each fault. The first third, in which it learns its three regimes, is left out."""
    rng, faults, usage = np.random.default_rng(seed), Counter[str](), []
    settings = "streams.idle=60", "kafka.client.session_timeout_ms=10000"
    with Rig(broker, folder, seed, streams=40, partitions=4) as rig:
        witness, other = rig.start(*settings), rig.start(*settings)
        rig.feeder.start(20)
        begun = monotonic()
        while (elapsed := monotonic() - begun) < 60 * minutes:
            rig.feeder.speed = (1, 3, 6)[int(elapsed // 100) % 3]
            faults[fault := str(rng.choice(FAULTS))] += 1
            rig.balanced(witness, other)
            match fault:
                case "kill" | "stop":
                    other.process.kill() if fault == "kill" else stopped(other)
                    sleep(rng.uniform(0, 15))
                    other = rig.start(*settings)
                case "freeze" | "broker-freeze":
                    victim = rng.choice([witness, other]) if fault == "freeze" else broker
                    with frozen(psutil.Process(victim.process.pid)):
                        sleep(rng.uniform(2, 25))
                case "broker-kill":
                    broker.kill()
                    broker.start()
                case "refuse":
                    rig.configure(kind := str(rng.choice(["forecasts", "state"])), message_timestamp_before_max_ms="0")
                    sleep(rng.uniform(2, 15))
                    rig.configure(kind, message_timestamp_before_max_ms="3600000")
                case "junk":
                    rig.feeder.inject([b"{," + rng.bytes(50) for _ in range(2000)], "not_json", int(rng.integers(4)))
                case "trainer" if trainer := trainer_of(witness):
                    trainer.send_signal(signal.SIGKILL)
                case "strangers":
                    names = [f"stranger-{rng.integers(1 << 60)}" for _ in range(300)]
                    rig.feeder.inject([message(name, 0, [[0, 0]]) for name in names], partition=int(rng.integers(4)))
            rig.balanced(witness, other)
            rig.caught_up()
            rig.audit()
            sleep(rng.uniform(2, 8))
            usage.append((monotonic() - begun, *Usage.of(witness)))
        rig.balanced(witness, other)
        figures = rig.verify()
        np.savetxt(folder / "usage.csv", table := np.array(usage), "%d", ",", header="seconds,MB,threads,descriptors")
        thirds = [table[(table[:, 0] // (20 * minutes)).clip(0, 2) == third, 1:] for third in range(3)]
        middle, last = (Usage(*np.median(own, 0).tolist()) for own in thirds[1:])
        last.expect_like(middle, 30)
        expect(rig.pools()[0], "no mode was learned")
        medians = {name: [float(np.median(own[:, at])) for own in thirds] for at, name in enumerate(Usage._fields)}
        return {"faults": dict(faults), "modes": len(rig.pools()[0])} | medians | figures
