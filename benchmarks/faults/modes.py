"""Faults of training, and of modes on their way between disks and replicas."""

import json
import resource
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from time import monotonic, sleep

import numpy as np
import psutil
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource

import msgode
from benchmarks.faults.broker import Broker
from benchmarks.faults.delivery import Figures, stopped
from benchmarks.faults.feeder import known_mode
from benchmarks.faults.rig import BRIEF_SESSION, FROZEN, Rig, expect
from benchmarks.processes import Daemon, wait_for
from msgode.daemon.cli import main
from msgode.daemon.packing import serialise
from msgode.streams import parcels


def trainer_of(daemon: Daemon) -> psutil.Process | None:
    with suppress(psutil.Error):
        children = psutil.Process(daemon.process.pid).children()
        return next((own for own in children if own.status() != "zombie" and "spawn_main" in str(own.cmdline())), None)
    return None


def ids(daemon: Daemon) -> list[str]:
    return [mode["id"] for mode in json.loads(daemon.get("/modes")[1] or "[]")]


def _publish(rig: Rig, parts: Iterable[parcels.Part], partition: int = 0) -> None:
    with closing(KafkaProducer(bootstrap_servers=rig.broker.address)) as producer:
        for key, value in parts:
            producer.send(rig.topic("modes"), value, key, partition=partition).get(30)


def _parts(mode: msgode.Mode, data: bytes | None = None) -> list[parcels.Part]:
    return parcels.split(f"{mode.id}.v{mode.version}.00000000.mode", data or serialise(mode), 900_000)


def dying_trainers(broker: Broker, folder: Path, seed: int) -> Figures:
    """Frozen and then killed, out of memory, and orphaned."""
    with Rig(broker, folder, seed) as rig:
        daemon = rig.start(BRIEF_SESSION, "training.steps=1500")
        rig.feeder.start(40)
        (trainer := wait_for(lambda: trainer_of(daemon), 90, "the trainer")).suspend()
        sleep(2)
        rig.caught_up()
        trainer.kill()
        daemon.wait_for(lambda: daemon.metric("msgode_trainer_failures_total") == 1, 30, "the first death")
        wait_for(lambda: trainer_of(daemon), 30, "its second try").rlimit(resource.RLIMIT_AS, (64 << 20,) * 2)
        daemon.wait_for(lambda: "died twice" in daemon.log, 90, "the job to be given up")
        daemon.wait_for(lambda: ids(daemon), 180, "a mode after all")

        rig.feeder.speed = 3
        daemon.wait_for(lambda: daemon.metric("msgode_training_jobs") > 0, 90, "another job")
        trainer = wait_for(lambda: trainer_of(daemon), 30, "the trainer")
        daemon.process.kill()
        wait_for(lambda: not trainer.is_running() or trainer.status() == "zombie", 10, "the orphan's end")
        rig.replicas.remove(daemon)  # Its trainer's MemoryError is in its log.
        rig.start(FROZEN)
        return rig.verify()


def diverging_training(broker: Broker, folder: Path, seed: int) -> Figures:
    with Rig(broker, folder, seed) as rig:
        daemon = rig.start(modes=[known_mode()], sabotage="diverge")
        rig.feeder.start(100)
        daemon.wait_for(lambda: "discarded" in daemon.log, 120, "a refinement to fail")
        rig.feeder.speed, failed = 3, daemon.log.count("discarded")
        daemon.wait_for(lambda: daemon.log.count("discarded") > failed + 1, 120, "a challenger to fail")
        rig.balanced(daemon, rig.start(FROZEN))
        figures = rig.verify()
        for disk in "state-0", "state-1":
            masks = [mode.parameters.mask for mode in msgode.Store(folder / disk).load()]
            expect(masks == [known_mode().parameters.mask], "a diverged mask was admitted, or the old one lost")
        return figures | {"discarded": sum(event["event"] == "discarded" for event in rig.seen.events)}


def bad_modes(broker: Broker, folder: Path, seed: int) -> Figures:
    """In the topic and on the disk. Beside them travel a mode of 3 MiB, and two versions with one number."""
    good = known_mode()
    whole, parameters = serialise(good), good.parameters
    large = replace(
        good,
        id="m-b16",
        name="large",
        summaries=np.tile(good.summaries, (3 << 20) // good.summaries.nbytes + 1).reshape(-1, good.summaries.shape[1]),
    )
    unsound = [
        replace(parameters, gains=parameters.gains * np.nan),
        replace(parameters, biases=parameters.biases[:5]),
        replace(parameters, backbone=replace(parameters.backbone, width=97)),
    ]
    blobs = [whole[:-9], whole[:-9] + bytes([whole[-9] ^ 4]) + whole[-8:], whole.replace(b"mode 2", b"mode 3", 1)]
    blobs += [serialise(replace(good, version=9, parameters=own)) for own in unsound]
    blobs.append(serialise(replace(good, id="../m-1")))
    with Rig(broker, folder, seed) as rig:
        rig.create("modes", cleanup_policy="compact")
        for number, blob in enumerate(blobs):
            _publish(rig, _parts(replace(good, version=20 + number), blob))
        [(key, value)] = _parts(replace(good, version=40))
        _publish(rig, [(key, value[:-1] + b"?"), (key, value[:10]), (b"junk", b"junk")])
        (disk := folder / "damaged/modes").mkdir(parents=True)
        files = {disk / f"{good.id}.v{50 + number}.0.mode": blob for number, blob in enumerate(blobs)}
        for path, blob in files.items():
            path.write_bytes(blob)

        rig.feeder.start(20)
        first = rig.start(FROZEN, modes=[replace(good, version=2, name="one"), large], disk="damaged")
        second = rig.start(FROZEN, modes=[replace(good, version=2, name="other")])
        rig.balanced(first, second)
        figures = rig.verify()
        expect(
            [(mode["id"], mode["version"]) for mode in rig.pools()[1]] == sorted([(good.id, 2), (large.id, 1)]), "modes"
        )
        expect(serialise(msgode.Store(folder / "state-0").load().get(large.id)) == serialise(large), "the large mode")
        refused = [own.metric("msgode_modes_refused_total") for own in (first, second)]
        expect(refused == [2 * len(blobs) + 3, len(blobs) + 3], f"the refusals were counted as {refused}")
        expect(all(path.read_bytes() == blob for path, blob in files.items()), "a refused file was changed")
        expect(all(word in second.log for word in ("format 3", "another backbone", "damaged")), "a cause is not named")
        return figures | {"refused": len(blobs) + 3}


def cold_starts(broker: Broker, folder: Path, seed: int) -> Figures:
    """On an empty uncompacted topic, then with gaps, tombstones, two partitions and a transaction's marker last."""
    slow, fast = known_mode(), known_mode(3)
    with Rig(broker, folder, seed) as rig, broker.admin() as admin:
        rig.create("modes", 2)
        rig.feeder.send(130)
        first = rig.start(FROZEN, modes=[slow])
        rig.caught_up()
        stopped(first)
        configs = admin.describe_configs([ConfigResource("topic", topic := rig.topic("modes"))])["topic"][topic]
        expect(configs["cleanup.policy"]["value"] == "compact", "the topic was left to lose its modes")

        eager = {"segment_ms": "100", "min_cleanable_dirty_ratio": "0.001"}
        rig.configure("modes", **eager)
        rig.configure("state", **eager)
        erased = replace(fast, id="m-e", name="erased")
        for _ in range(4):
            _publish(rig, [*_parts(erased), *_parts(fast), (_parts(erased)[0][0], None)], 1)
            sleep(0.2)
        with closing(KafkaProducer(bootstrap_servers=broker.address, transactional_id=rig.group)) as producer:
            producer.init_transactions()
            producer.begin_transaction()
            producer.send(topic, None, b"none#0", partition=1)
            producer.commit_transaction()

        def compacted() -> bool:
            with closing(KafkaConsumer(bootstrap_servers=broker.address, auto_offset_reset="earliest")) as consumer:
                consumer.assign([TopicPartition(topic, 1)])
                return next(consumer).offset > 0

        wait_for(compacted, 60, "compaction", 1)
        rig.feeder.send(50)
        seconds = rig.balanced(second := rig.start(FROZEN))
        expect(ids(second) == sorted([slow.id, fast.id]), f"it was ready with the modes {ids(second)}")

        admin.delete_topics([topic])
        wait_for(lambda: topic not in admin.list_topics(), 10, "the deletion")
        admin.create_topics({topic: {"configs": {"cleanup.policy": "compact"}}}, raise_errors=False)
        third = rig.start(FROZEN)
        wait_for(lambda: ids(third) == ids(second), 60, "the modes to be published again")
        return rig.verify(settled_from=130) | {"seconds to be ready": round(seconds, 1)}


def full_disk(broker: Broker, folder: Path, seed: int) -> Figures:
    """A mode that cannot be written is used, shared, and written later."""
    with Rig(broker, folder, seed) as rig:
        rig.balanced(daemon := rig.start())
        process = psutil.Process(daemon.process.pid)
        rig.feeder.send(50)
        rig.feeder.stop()
        rig.caught_up()
        rig.feeder.start(40)
        wait_for(lambda: trainer_of(daemon), 90, "the trainer")
        process.rlimit(resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))
        daemon.wait_for(lambda: daemon.metric("msgode_modes_unsaved") > 0, 120, "a mode that cannot be saved")
        expect(not list((folder / "state-0/modes").glob("*.mode")), "a part of a mode was left")
        other = rig.start(FROZEN)
        wait_for(lambda: ids(other) == ids(daemon) != [], 60, "the mode to travel")
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        daemon.wait_for(lambda: daemon.metric("msgode_modes_unsaved") == 0, 30, "the mode to be saved")
        expect([mode.id for mode in msgode.Store(folder / "state-0").load()] == ids(daemon), "the mode is not on disk")
        return rig.verify()


def twins(broker: Broker, folder: Path, seed: int) -> Figures:
    """Two replicas learn one regime at once. Then a command on one disk changes the pool of both."""
    with Rig(broker, folder, seed, partitions=2) as rig:
        rig.balanced(*(daemons := [rig.start("training.steps=400"), rig.start("training.steps=400")]))
        rig.feeder.send(260)
        wait_for(lambda: all("created" in own.log for own in daemons), 120, "both to learn")
        begun = monotonic()
        wait_for(lambda: len(ids(daemons[0])) == 1 and ids(daemons[0]) == ids(daemons[1]), 60, "one mode")
        seconds, [id] = monotonic() - begun, ids(daemons[0])
        rig.feeder.send(40)
        figures = rig.verify(disturbed=False)
        expect({own.mode for own in rig.seen.forecasts if own.frame == 299} == {id}, "a stream is not in that mode")

        for disk, words, names in (
            (0, ["rename", id, "idle"], ["idle"]),
            (1, ["delete", id], []),
            (0, ["restore", id], ["idle"]),
        ):
            main(["modes", *words, "--set", f"state_dir={folder}/state-{disk}"])
            wait_for(
                lambda names=names: [[own["name"] for own in pool] for pool in rig.pools()] == [names] * 2, 20, words[0]
            )
        return figures | {"seconds to converge": round(seconds, 1)}


def training_apart(broker: Broker, folder: Path, seed: int) -> Figures:
    """Two replicas only serve. Their jobs wait for a trainer, which is killed at work and replaced."""
    with Rig(broker, folder, seed, partitions=2) as rig:
        rig.balanced(*(servers := [rig.start("role=serve"), rig.start("role=serve")]))
        rig.feeder.send(260)
        wait_for(lambda: all(own.metric("msgode_training_jobs") == 1 for own in servers), 60, "a job on each")
        doomed = rig.start("role=train", "kafka.client.group_instance_id=trainer")
        wait_for(lambda: trainer_of(doomed), 60, "training")
        doomed.process.kill()
        rig.start("role=train", "kafka.client.group_instance_id=trainer")
        wait_for(lambda: not any(own.metric("msgode_training_jobs") for own in servers), 120, "both answers")
        rig.feeder.send(40)
        figures = rig.verify(disturbed=False)
        expect(not any(map(trainer_of, servers)), "a replica that only serves has trained")
        expect([event["event"] for event in rig.seen.events].count("created") == len(ids(servers[0])) == 1, "one mode")
        expect(all(own.mode for own in rig.seen.forecasts if own.frame == 299), "a stream is not in that mode")
        return figures
