"""The daemon through a real broker: how much it can do, and how soon a forecast leaves."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition
from msgspec.structs import replace

from benchmarks.processes import Daemon, broker, on_kafka, peak_megabytes, send
from benchmarks.speed.bench import DEFAULT, PAPERS, Bench, Load, Row, write
from benchmarks.speed.commands import rate_row
from msgode.streams.cluster import Topics
from msgode.streams.records import Observation

TOPICS = Topics()
STREAMS, STEP = 100, 0.1
# The first frames are left out of the latencies: they wait until the stream's step has been measured.
SETTLING_FRAMES = 30


@contextmanager
def _daemon(bench: Bench, folder: Path, address: str, load: Load, *settings: str) -> Iterator[Daemon]:
    with Daemon(folder, *on_kafka(address), bench.state(folder), *load.settings, *settings) as daemon:
        daemon.wait_for(lambda: daemon.get("/readyz")[0] == 200, 120, "its partitions")
        yield daemon


def _drain(daemon: Daemon, records: int) -> None:
    daemon.wait_for(lambda: daemon.metric("msgode_observations_total") >= records, 1200, "the last record", pause=1)


def throughput(bench: Bench) -> Iterator[Row]:
    """A backlog is worked through. The daemon's CPU time counts from its start, and the broker's does not count."""
    cases = (PAPERS, STREAMS, 4000), (DEFAULT, STREAMS, 4000), (DEFAULT, 1000, 400)
    for load, streams, frames in ((PAPERS, 10, 60),) if bench.quick else cases:
        with tempfile.TemporaryDirectory() as scratch, broker() as address:
            folder = Path(scratch)
            send(write(folder / "in.jsonl", load.records(streams, frames)), address)
            before = bench.bolt_rate()
            with _daemon(bench, folder, address, load, "training.enabled=false") as daemon:
                _drain(daemon, streams * frames)
                made, seconds = daemon.metric("msgode_forecasts_total"), daemon.metric("process_cpu_seconds_total")
                peak = peak_megabytes(daemon.process.pid)
        name = f"The daemon through Kafka, {load.name}, {streams:,} streams"
        yield rate_row(name, streams * frames, made, seconds, peak, (before + bench.bolt_rate()) / 2)


def latency(bench: Bench) -> Iterator[Row]:
    """By the broker's clock: from the arrival of a forecast's last observation to that of the forecast."""
    bolt = bench.bolt_rate()
    rate = 5 * bolt if math.isfinite(bolt) else 100
    speed = rate / STREAMS * 10 * STEP
    frames = round(bench.size(60, 5) * speed / STEP) + SETTLING_FRAMES
    for training in (True,) if bench.quick else (False, True):
        with tempfile.TemporaryDirectory() as scratch, broker() as address:
            folder = Path(scratch)
            with closing(KafkaAdminClient(bootstrap_servers=address)) as admin:
                stamped = {"configs": {"message.timestamp.type": "LogAppendTime"}}
                admin.create_topics(dict.fromkeys((*TOPICS.inputs, TOPICS.forecasts), stamped))
            settings = f"training.enabled={training}", "training.steps=1000000", "training.device=cpu"
            with _daemon(bench, folder, address, PAPERS, *settings) as daemon:
                # An unknown regime, which also warms the broker up.
                other = [replace(record, stream="other") for record in PAPERS.records(1, 4000, "C4")]
                send(write(folder / "other.jsonl", iter(other)), address)
                _drain(daemon, len(other))
                send(write(folder / "in.jsonl", iter(_staggered(frames))), address, speed)
                _drain(daemon, len(other) + STREAMS * frames)
                if training and not daemon.metric("msgode_training_jobs"):
                    raise RuntimeError("no mode was in training")
            waits = _waits(address)
        yield {
            "Meanwhile": "A mode trains" if training else "Nothing",
            "Forecasts a second": f"{rate:.0f}",
            "Median, ms": f"{np.median(waits):.0f}",
            "99%, ms": f"{np.quantile(waits, 0.99):.0f}",
            "99% after the first sixth, ms": f"{np.quantile(waits[len(waits) // 6 :], 0.99):.0f}",
            "Longest, ms": f"{max(waits):.0f}",
        }


def _staggered(frames: int) -> list[Observation]:
    """Each stream starts at its own moment within one stride, as devices do that nobody has synchronised."""
    rng, starts = np.random.default_rng(0), {}
    records = [
        replace(record, t=record.t + starts.setdefault(record.stream, rng.uniform(0, 10 * STEP)))
        for record in PAPERS.records(STREAMS, frames)
    ]
    return sorted(records, key=lambda record: record.t)


class _Key(msgspec.Struct, frozen=True):
    stream: str
    t: float


def _waits(address: str) -> Sequence[int]:
    def arrivals(topic: str) -> dict[_Key, int]:
        with closing(KafkaConsumer(bootstrap_servers=address, auto_offset_reset="earliest")) as consumer:
            consumer.assign([partition := TopicPartition(topic, 0)])
            records = islice(consumer, consumer.end_offsets([partition])[partition])
            return {msgspec.json.decode(record.value, type=_Key): record.timestamp for record in records}

    observed = arrivals(TOPICS.inputs[0])
    made = arrivals(TOPICS.forecasts).items()
    return [at - observed[key] for key, at in made if key.stream != "other" and key.t > SETTLING_FRAMES * STEP]
