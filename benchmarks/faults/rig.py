"""One case's corner of the broker: its topics, its feeder, its replicas, and the checker's view of them."""

import json
import sys
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path
from time import monotonic, sleep
from typing import Any, NamedTuple
from uuid import uuid4

import psutil
from kafka import KafkaConsumer, TopicPartition
from kafka.admin import ConfigResource
from kafka.errors import RetriableError

import msgode
from benchmarks.faults import checker
from benchmarks.faults.broker import Broker
from benchmarks.faults.checker import Made, Seen
from benchmarks.faults.feeder import WINDOW, Feeder
from benchmarks.processes import ROOT, Daemon, on_kafka, wait_for

PROGRESS_SECONDS = 60
FROZEN = "training.enabled=false"
# The shortest that a broker allows by default.
BRIEF_SESSION = "kafka.client.session_timeout_ms=6000"
_OUTPUTS = "forecasts", "events", "rejected"


class BrokenPromiseError(AssertionError):
    pass


def expect(holds: object, complaint: str) -> None:
    if not holds:
        raise BrokenPromiseError(complaint)


class Usage(NamedTuple):
    megabytes: float
    threads: int
    descriptors: int

    @staticmethod
    def of(daemon: Daemon) -> "Usage":
        process = psutil.Process(daemon.process.pid)
        return Usage(round(process.memory_info().rss / 1e6), process.num_threads(), process.num_fds())

    def expect_like(self, before: "Usage", megabytes: float = 100) -> None:
        room = Usage(megabytes, 3, 12)
        expect(all(a <= b + c for a, b, c in zip(self, before, room, strict=True)), f"{before} grew to {self}")


class Rig:
    def __init__(self, broker: Broker, folder: Path, seed: int = 0, streams: int = 6, partitions: int = 3) -> None:
        self.broker, self.folder, self.seed, self.partitions = broker, folder, seed, partitions
        self.group = uuid4().hex[:8]
        self.replicas: list[Daemon] = []
        self.seen = Seen()
        self.create("observations", partitions)
        for kind in _OUTPUTS:
            self.create(kind)
        self.feeder = Feeder(broker.address, self.topic("observations"), streams, partitions, seed)
        self._numbers = count()
        self._reader = KafkaConsumer(bootstrap_servers=broker.address, reconnect_backoff_max_ms=1000)
        self._reader.assign([TopicPartition(self.topic(kind), 0) for kind in _OUTPUTS])
        self._reader.seek_to_beginning()

    def __enter__(self) -> "Rig":
        return self

    def __exit__(self, *failure: object) -> None:
        for daemon in self.replicas:
            daemon.process.kill()
            daemon.process.wait()
            if failure[0]:
                print(f"--- the log of the replica on port {daemon.port}\n{daemon.log[-5000:]}")
        self.feeder.close()
        self._reader.close(timeout_ms=1000)

    def topic(self, kind: str) -> str:
        return f"{self.group}.{kind}"

    def create(self, kind: str, partitions: int = 1, **configs: str) -> None:
        wishes = {"num_partitions": partitions, "configs": {k.replace("_", "."): v for k, v in configs.items()}}
        with self.broker.admin() as admin:
            admin.create_topics({self.topic(kind): wishes}, wait_for_metadata=True)

    def configure(self, kind: str, **configs: str) -> None:
        changes = {key.replace("_", "."): value for key, value in configs.items()}
        with self.broker.admin() as admin:
            admin.alter_configs([ConfigResource("topic", self.topic(kind), changes)])
        sleep(0.5)

    def start(self, *overrides: str, modes: Iterable[msgode.Mode] = (), sabotage: str = "", disk: str = "") -> Daemon:
        """A replica on an empty disk, but for `modes`, unless it is given the `disk` of an earlier one."""
        state = self.folder / (disk or f"state-{next(self._numbers)}")
        for mode in modes:
            msgode.Store(state).save(mode)
        topics = [f"kafka.topics.{kind}={self.topic(kind)}" for kind in ("observations", "modes", *_OUTPUTS)]
        settings = *on_kafka(self.broker.address), *topics, f"kafka.group_id='{self.group}'", f"state_dir={state}"
        program = [sys.executable, "-m", "benchmarks.faults.saboteur"] if sabotage else None
        environment = {"SABOTAGE": sabotage, "PYTHONPATH": f"{ROOT}:{ROOT}/src"}
        daemon = Daemon(self.folder, *settings, *WINDOW, *overrides, program=program, environment=environment)
        self.replicas.append(daemon)
        return daemon

    @property
    def living(self) -> list[Daemon]:
        return [daemon for daemon in self.replicas if daemon.process.poll() is None]

    def balanced(self, *daemons: Daemon, seconds: float = 90) -> float:
        """Wait until these are ready, each has some partitions, and together they have all. Returns the seconds."""

        def settled() -> bool:
            expect(all(daemon.process.poll() is None for daemon in daemons), "a replica has ended")
            shares = [daemon.metric("msgode_partitions") for daemon in daemons]
            ready = all(daemon.get("/readyz")[0] == 200 for daemon in daemons)
            return ready and sum(shares) == self.partitions and all(shares)

        begun = monotonic()
        wait_for(settled, seconds, "the replicas to settle", 0.2)
        return monotonic() - begun

    def committed(self) -> dict[int, int]:
        def ask() -> object:
            with self.broker.admin() as admin, suppress(RetriableError):
                return admin.list_group_offsets(self.group)

        offsets = wait_for(ask, 30, "the group's coordinator")[self.group]
        return {partition.partition: own.offset for partition, own in offsets.items()}

    def ends(self) -> dict[int, int]:
        inputs = [TopicPartition(self.topic("observations"), number) for number in range(self.partitions)]
        return {partition.partition: self._reader.end_offsets([partition])[partition] for partition in inputs}

    def caught_up(self, seconds: float = PROGRESS_SECONDS) -> float:
        """Wait until all that has been sent so far is committed. Returns the seconds."""
        begun, ends = monotonic(), self.ends()

        def done() -> bool:
            committed = self.committed()
            return all(committed.get(partition, 0) >= end for partition, end in ends.items())

        wait_for(done, seconds, "the input to be committed", 0.4)
        return monotonic() - begun

    def read(self) -> Seen:
        """All outputs so far."""
        ends = self._reader.end_offsets(list(self._reader.assignment()))
        while any(self._reader.position(partition) < end for partition, end in ends.items()):
            for partition, records in self._reader.poll(200, 5000).items():
                values, kind = [json.loads(record.value) for record in records], partition.topic.rpartition(".")[2]
                getattr(self.seen, kind).extend(map(Made.of, values) if kind == "forecasts" else values)
        return self.seen

    def pools(self) -> list[list[dict[str, Any]]]:
        return [json.loads(daemon.get("/modes")[1]) for daemon in self.living]

    def audit(self) -> None:
        """At any moment, nothing may be committed whose outputs are not there."""
        committed = self.committed()
        _raise(checker.unanswered(self.feeder.sent, self.read(), committed))

    def verify(self, *, disturbed: bool = True, settled_from: int | None = None) -> dict[str, object]:
        """End the feed and check the whole promise. From frame `settled_from` on, every forecast must have a mode."""
        self.feeder.stop()
        self.caught_up()
        self.audit()
        sent, seen = self.feeder.sent, self.seen
        expect(seen.forecasts, "there are no forecasts")
        _raise(checker.wrong(sent, seen, disturbed=disturbed))
        _raise(checker.unsettled(sent, seen, settled_from) if settled_from else ())
        with suppress(TimeoutError):
            wait_for(lambda: not any(checker.forgotten(seen, self.pools())), 30, "the modes to agree", 0.5)
        _raise(checker.forgotten(seen, self.pools()))
        expect(all(daemon.get("/healthz")[0] == 200 for daemon in self.living), "a replica is not healthy")
        expect(not any("Traceback" in daemon.log for daemon in self.replicas), "a replica printed a traceback")
        return {"forecasts": len(seen.forecasts) - seen.repeats, "repeats": seen.repeats}


def _raise(violations: Iterable[str]) -> None:
    if found := list(violations):
        raise BrokenPromiseError("; ".join(found[:5]))
