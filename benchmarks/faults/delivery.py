"""Faults of the broker and of the way to it. Each case raises unless the promise holds, and returns its figures."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic, sleep

import psutil
from kafka import TopicPartition
from kafka.admin import ACL, ACLFilter, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType

from benchmarks.faults.broker import PASSWORD, Broker
from benchmarks.faults.feeder import Circles, known_mode, message
from benchmarks.faults.rig import BRIEF_SESSION, FROZEN, BrokenPromiseError, Rig, Usage, expect
from benchmarks.processes import Daemon, wait_for

Figures = dict[str, object]
OUTAGE_SECONDS = 300
# With an instance id, a successor need not wait for the session of the dead to end.
SAME_SEAT = "kafka.client.group_instance_id=seat"


@contextmanager
def denied(broker: Broker, topic: str | None, operation: ACLOperation) -> Iterator[None]:
    """On the topic, or with None on the cluster."""
    pattern = ResourcePattern(*((ResourceType.TOPIC, topic) if topic else (ResourceType.CLUSTER, "kafka-cluster")))
    rules = [
        ("User:*", "*", ACLOperation.ALL, ACLPermissionType.ALLOW),
        ("User:*", "*", operation, ACLPermissionType.DENY),
    ]
    with broker.admin() as admin:
        admin.create_acls([ACL(*rule, pattern) for rule in rules])
        sleep(0.5)
        try:
            yield
        finally:
            admin.delete_acls([ACLFilter(*rule, pattern) for rule in rules])
            sleep(0.5)


@contextmanager
def frozen(process: psutil.Process) -> Iterator[None]:
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def stopped(daemon: Daemon) -> float:
    """SIGTERM must end it cleanly within 25 seconds. Returns how many it took."""
    begun = monotonic()
    expect(daemon.stop() == 0, "SIGTERM did not give status 0")
    return round(monotonic() - begun, 1)


def early_commit(broker: Broker, folder: Path, seed: int) -> Figures:
    """The checker itself: it must catch a daemon that commits as soon as it has polled."""
    caught = []
    with Rig(broker, folder, seed) as rig:
        rig.configure("forecasts", message_timestamp_before_max_ms="0")
        hasty = rig.start(FROZEN, SAME_SEAT, "kafka.client.linger_ms=50", sabotage="early-commit")
        rig.feeder.send(55)
        rig.feeder.stop()
        rig.caught_up()
        hasty.process.kill()
        rig.configure("forecasts", message_timestamp_before_max_ms="3600000")
        rig.start(FROZEN, SAME_SEAT)
        rig.feeder.send(55)
        try:
            rig.verify()
        except BrokenPromiseError as error:
            caught.append(str(error))
    expect(caught and caught[0].startswith("gap"), "the checker let an early commit pass")
    return {"caught": caught[0].partition(";")[0]}


def kills_at_each_step(broker: Broker, folder: Path, seed: int) -> Figures:
    with Rig(broker, folder, seed) as rig:
        first = rig.start(FROZEN, SAME_SEAT, modes=[known_mode()])
        rig.feeder.send(127)
        rig.feeder.stop()
        rig.caught_up()
        first.process.kill()
        rig.feeder.start(30)
        for step in "after-poll", "after-send", "after-ack", "after-state", "restoring", "after-commit":
            doomed = rig.start(FROZEN, SAME_SEAT, sabotage=f"die-{step}")
            expect(doomed.process.wait(90) == -signal.SIGKILL, f"it did not die {step}")
            rig.audit()
        rig.start(FROZEN, SAME_SEAT)
        return rig.verify(settled_from=120)


def failing_sends(broker: Broker, folder: Path, seed: int) -> Figures:
    with Rig(broker, folder, seed) as rig:
        rig.feeder.start(20)
        daemon = rig.start(FROZEN, SAME_SEAT, "kafka.client.linger_ms=50")
        rig.balanced(daemon)
        for refusing in "forecasts", "state":
            rig.configure(refusing, message_timestamp_before_max_ms="0")
            sleep(2.5)
            before = rig.committed()
            sleep(2)
            rig.audit()
            expect(rig.committed() == before, f"offsets moved while the {refusing} topic refused everything")
            rig.configure(refusing, message_timestamp_before_max_ms="3600000")
            rig.caught_up()

        with denied(broker, rig.topic("forecasts"), ACLOperation.WRITE):
            expect(daemon.process.wait(30) == 2, "a denied write did not end it")
        expect(f"cannot write to Kafka topic {rig.topic('forecasts')}" in daemon.log, "the topic was not named")
        rig.audit()

        rig.configure("rejected", max_message_bytes="2000")
        daemon = rig.start(FROZEN, SAME_SEAT)
        rig.feeder.inject([b"x" * 5000])
        rig.feeder.inject([b"{"], "not_json")
        figures = rig.verify()
        expect(daemon.metric("msgode_outputs_dropped_total") == 1, "the output that was too large was not counted")
        return figures


def broker_away(broker: Broker, folder: Path, seed: int) -> Figures:
    """Absent at the start, then killed, then frozen."""
    figures: Figures = {}
    with Rig(broker, folder, seed) as rig:
        broker.kill()
        daemon = rig.start(FROZEN, modes=[known_mode()])
        daemon.wait_for(lambda: "does not answer" in daemon.log, 60, "a complaint")
        before = Usage.of(daemon)
        sleep(40)
        Usage.of(daemon).expect_like(before, 10)
        broker.start()
        rig.feeder.start(20)
        rig.balanced(daemon)
        sleep(10)
        for fault in "killed", "frozen":
            before = Usage.of(daemon)
            broker.kill() if fault == "killed" else broker.process.send_signal(signal.SIGSTOP)
            (process := psutil.Process(daemon.process.pid)).cpu_percent()
            sleep(OUTAGE_SECONDS)
            expect((busy := process.cpu_percent()) < 25, f"it took {busy}% of a core to wait")
            expect((daemon.get("/readyz")[0], daemon.get("/healthz")[0]) == (503, 200), "the probes are wrong")
            (after := Usage.of(daemon)).expect_like(before, 40)
            figures[f"MB added, {fault}"] = after.megabytes - before.megabytes
            broker.start() if fault == "killed" else broker.process.send_signal(signal.SIGCONT)
            figures[f"seconds to recover, {fault}"] = round(rig.balanced(daemon, seconds=60) + rig.caught_up(), 1)
        return figures | rig.verify(settled_from=150)


def offsets_gone(broker: Broker, folder: Path, seed: int) -> Figures:
    """Expired input, a topic that is made anew, more partitions, and a stream in two of them."""
    with Rig(broker, folder, seed, streams=2, partitions=1) as rig, broker.admin() as admin:
        topic, daemon = rig.topic("observations"), rig.start(FROZEN)
        rig.feeder.send(100)
        rig.verify(disturbed=False)
        stopped(daemon)
        rig.feeder.send(200)
        rig.feeder.stop()
        admin.delete_records({TopicPartition(topic, 0): 400})
        daemon = rig.start(FROZEN)
        rig.caught_up()
        [gap] = rig.read().rejected
        expect((gap["reason"], gap["offset"]) == ("expired", 200), f"the gap was reported as {gap}")
        expect(daemon.metric("msgode_input_expired_total") == 200, "the gap was not counted")
        expect([own.frame for own in rig.seen.forecasts if own.stream == "s0"][8:11] == [99, 219, 229], "stale state")

        admin.delete_topics([topic])
        wait_for(lambda: topic not in admin.list_topics(), 10, "the deletion")
        admin.create_topics({topic: {"num_partitions": 1}}, raise_errors=False)
        # More records than were committed, so that the old offsets would look valid.
        rig.feeder.inject([message("s0", at / 10, own) for at, own in enumerate(Circles(1).frames(1, 700).tolist())])
        count = len(rig.seen.forecasts)
        wait_for(lambda: {own.frame for own in rig.read().forecasts[count:]} >= {*range(19, 700, 10)}, 60, "all of it")

        admin.create_partitions({topic: 2})
        rig.partitions = 2
        rig.balanced(daemon)
        for at, own in enumerate(Circles(2).frames(1, 4).tolist()):
            rig.feeder.inject([message("split", at / 10, own)], partition=at % 2, key=None)
        rig.caught_up()
        expect(daemon.metric('msgode_irregularities_total{kind="split"}'), "the split stream went unnoticed")
        second = rig.start(FROZEN)
        rig.balanced(daemon, second)
        rig.feeder.inject([message("split", 9, [[0, 0]] * 3)], key=None)
        rig.caught_up()
        unkeyed = sum(own.metric('msgode_irregularities_total{kind="unkeyed"}') for own in (daemon, second))
        expect(unkeyed == 1, "a record with no key went unnoticed")
        return {"expired": 200}


def endings(broker: Broker, folder: Path, seed: int) -> Figures:
    """SIGTERM in an outage, a rebalance and training; credentials that are wrong or go wrong; a full disk."""
    figures: Figures = {}
    with Rig(broker, folder, seed) as rig:
        rig.feeder.start(30)
        rig.balanced(daemon := rig.start(FROZEN, BRIEF_SESSION))
        with frozen(psutil.Process(broker.process.pid)):
            sleep(2)
            figures["seconds to stop in an outage"] = stopped(daemon)
        rig.audit()

        first, second = rig.start(FROZEN), rig.start(FROZEN)
        rig.balanced(first, second)
        first.process.kill()
        third = rig.start(FROZEN)
        third.wait_for(lambda: "source: kafka" in third.log, 60, "its start")
        sleep(2)
        figures["seconds to stop in a rebalance"] = max(stopped(second), stopped(third))
        rig.audit()

        training = rig.start("training.steps=1000000")
        training.wait_for(lambda: training.metric("msgode_training_jobs") > 0, 120, "a job")
        figures["seconds to stop in training"] = stopped(training)

        refused = rig.start(*broker.login(password="wrong"))
        expect(refused.process.wait(25) == 2 and "refused the login" in refused.log, "a wrong password is not named")

        daemon = rig.start(FROZEN, *broker.login())
        rig.balanced(daemon)
        broker.set_password("changed")
        try:
            broker.kill()
            broker.start()
            expect(daemon.process.wait(60) == 2 and "refused the login" in daemon.log, "a revoked login is not named")
        finally:
            broker.set_password(PASSWORD)
        rig.audit()

        (full := folder / "full.jsonl").symlink_to("/dev/full")
        before, daemon = rig.committed(), rig.start(FROZEN, f"sink={{type: file, path: {full}}}")
        expect(daemon.process.wait(90) == 2 and "No space left" in daemon.log, "a full disk is not named")
        rig.start(FROZEN)
        expect(all(offset - before[at] < 30 for at, offset in rig.committed().items()), "unwritten input was committed")
        return figures | rig.verify()
