"""The daemon against a real broker."""

import base64
import json
import signal
from contextlib import closing
from itertools import cycle

import numpy as np
import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from benchmarks import forms
from benchmarks.processes import Daemon, free_port, on_kafka, send, wait_for
from msgode import InputError, load_settings
from msgode.daemon.cli import main
from msgode.daemon.endpoints import open_source
from msgode.streams import wire
from tests.systems import QUICK, observations, oscillators, sets, there_and_back, write

JUNK = {
    b"{": "not_json",
    None: "not_json",
    b"\xff\xfe": "not_json",
    b'{"x":' + b"[" * 100_000: "too_large",
    b'{"stream":"rig","t":1}': "bad_field",
    b'{"stream":"rig","t":"noon","nodes":{}}': "bad_time",
    b'{"stream":"rig","t":1e9,"nodes":{"n0":[0,0]}}': "bad_time",
    b'{"stream":"rig","t":-50,"nodes":{"n0":[0,0]}}': "late",
    b'{"stream":"rig","t":1,"nodes":{"n0":[1e300,0]}}': "bad_value",
}


class NotUtf8(str):
    def encode(self, *_):
        return b"\xff"


class Cluster:
    """One test's corner of the broker."""

    def __init__(self, address, topics, folder):
        self.address, self.topics, self.folder = address, topics, folder

    def daemon(self, *overrides):
        names = [f"kafka.topics.{kind}={topic}" for kind, topic in self.topics.items()]
        group = f"kafka.group_id={self.topics['observations']}"
        return Daemon(self.folder, *on_kafka(self.address), *names, group, *QUICK, *overrides)

    def admin(self):
        return closing(KafkaAdminClient(bootstrap_servers=self.address))

    def produce(self, values, headers=None, **options):
        """Returns the offsets."""
        with closing(KafkaProducer(bootstrap_servers=self.address, **options)) as producer:
            futures = [producer.send(self.topics["observations"], value, b"rig", headers) for value in values]
            return [future.get(30).offset for future in futures]

    def read(self, kind):
        with closing(KafkaConsumer(bootstrap_servers=self.address, auto_offset_reset="earliest")) as consumer:
            consumer.assign([partition := TopicPartition(self.topics[kind], 0)])
            end, records = consumer.end_offsets([partition])[partition], []
            while len(records) < end:
                records += consumer.poll(500).get(partition, [])
        return [json.loads(record.value) | {"key": record.key} for record in records]

    def committed(self):
        with closing(
            KafkaConsumer(
                bootstrap_servers=self.address, group_id=self.topics["observations"], enable_auto_commit=False
            )
        ) as consumer:
            return consumer.committed(TopicPartition(self.topics["observations"], 0), timeout_ms=10_000)


@pytest.fixture
def kafka(broker, topics, tmp_path):
    return Cluster(broker.address, topics, tmp_path)


def encoded(values):
    return list(map(wire.encode, observations(values, stream="rig")))


def test_every_forecast_event_and_rejection_comes_back(kafka):
    good, junk, places = encoded(there_and_back()), list(JUNK), {}
    with kafka.daemon() as daemon:
        daemon.wait_for(lambda: daemon.get("/readyz")[0] == 200, 60, "readiness")
        for visit, modes in enumerate((1, 2, 2)):
            values = good[visit * 700 : (visit + 1) * 700]
            for number, value in enumerate(junk[visit::3]):
                values.insert(100 + number * 150, value)
            offsets = kafka.produce(values, compression_type=("gzip", "lz4", "zstd")[visit])
            places |= {offset: value for offset, value in zip(offsets, values, strict=True) if value in JUNK}
            daemon.wait_for(lambda modes=modes: daemon.metric("msgode_modes") == modes, 120, f"{modes} modes")
        wait_for(lambda: kafka.committed() == 2100 + len(JUNK), 60, "the commit")
        counters = "observations_total", "forecasts_total", "mode_switches_total", 'rejected_total{reason="not_json"}'
        assert [daemon.metric(f"msgode_{name}") for name in counters] == [2100, 209, 1, 3]
        assert daemon.stop() == 0

    forecasts, events = kafka.read("forecasts"), kafka.read("events")
    assert [forecast["t"] for forecast in forecasts] == pytest.approx(np.arange(19, 2100, 10) * 0.1)
    assert {record["key"] for record in forecasts + events} == {b"rig"}
    bands = np.array([[list(node.values()) for node in forecast["nodes"].values()] for forecast in forecasts], float)
    assert bands.shape == (209, 3, 3, 8, 2)
    assert np.isfinite(bands).all()
    assert " ".join(event["event"] for event in events) == "learning created drift learning created drift switched"
    assert (forecasts[0]["mode"], forecasts[-1]["mode"], events[-1]["mode"]) == (None, *[events[1]["mode"]] * 2)
    rejected = {r["offset"]: (r["reason"], base64.b64decode(r["value_base64"])) for r in kafka.read("rejected")}
    assert rejected == {offset: (JUNK[value], (value or b"")[: wire.KEPT_BYTES]) for offset, value in places.items()}


def test_nothing_is_committed_while_its_outputs_are_refused(kafka):
    # A topic that refuses records stamped more than a second ago, and a producer that holds them for two.
    with kafka.admin() as admin:
        configs = {"message.timestamp.before.max.ms": "1000"}
        admin.create_topics({kafka.topics["forecasts"]: {"configs": configs}}, wait_for_metadata=True)
    kafka.produce(encoded(oscillators(1, 100)))
    with kafka.daemon("kafka.client.linger_ms=2000") as daemon:
        daemon.wait_for(lambda: daemon.log.count("failed and is tried again") >= 2, 60, "two failed deliveries")
        assert daemon.metric("msgode_forecasts_total") == 9
        assert daemon.stop() == 0
    assert not kafka.committed()
    assert kafka.read("forecasts") == []

    with kafka.daemon():
        wait_for(lambda: kafka.committed() == 100, 60, "the commit")
    assert len(kafka.read("forecasts")) == 9


def test_it_rides_out_a_frozen_broker_and_a_batch_that_cannot_be_parsed(kafka, broker):
    values = encoded(oscillators(1, 1000))
    with kafka.daemon("training.enabled=false", "kafka.client.session_timeout_ms=9000") as daemon:
        kafka.produce(values[:100])
        [unreadable] = kafka.produce([b"{}"], headers=[(NotUtf8("x"), b"")])
        kafka.produce(values[100:900], compression_type="snappy")
        daemon.wait_for(lambda: daemon.metric("msgode_forecasts_total") > 0, 60, "a forecast")
        broker.process.send_signal(signal.SIGSTOP)
        try:
            daemon.wait_for(lambda: daemon.get("/readyz")[0] == 503, 30, "the outage to show")
            assert daemon.get("/healthz")[0] == 200
        finally:
            broker.process.send_signal(signal.SIGCONT)
        kafka.produce(values[900:])
        wait_for(lambda: kafka.committed() == 1001, 90, "the commit")
        assert daemon.get("/readyz")[0] == 200
    assert [(record["reason"], record["offset"]) for record in kafka.read("rejected")] == [("unreadable", unreadable)]
    assert len({forecast["id"] for forecast in kafka.read("forecasts")}) == 99


def test_a_recording_of_a_thousand_nodes_gives_a_forecast_in_parts(kafka, tmp_path):
    recording = write(tmp_path / "wide.jsonl", observations(oscillators(1, 20, nodes=1000)))
    send(recording, kafka.address, topic=kafka.topics["observations"])
    with kafka.daemon("window.horizon=20"):
        wait_for(lambda: kafka.committed() == 20, 60, "the commit")
    parts = kafka.read("forecasts")
    assert len(parts) == parts[0]["parts"] > 1
    assert len({node for part in parts for node in part["nodes"]}) == 1000


def test_without_a_broker_it_is_alive_but_not_ready_and_still_stops_cleanly(tmp_path):
    with Daemon(tmp_path, *on_kafka(f"127.0.0.1:{free_port()}"), "kafka.client.bootstrap_timeout_ms=500") as daemon:
        daemon.wait_for(lambda: "Kafka does not answer" in daemon.log, 60, "a complaint")
        assert (daemon.get("/healthz")[0], daemon.get("/readyz")[0]) == (200, 503)
        assert daemon.stop() == 0


def test_records_delivered_again_after_a_rejoin_are_not_handled_twice(kafka):
    values = encoded(oscillators(1, 5))
    kafka.produce(values[:2])
    kafka.produce([b"{}"], headers=[(NotUtf8("x"), b"")])
    kafka.produce(values[2:4])
    topic, offsets = kafka.topics["observations"], []
    settings = load_settings(
        None, [*on_kafka(kafka.address), f"kafka.topics.observations={topic}", f"kafka.group_id={topic}"]
    )

    def reached(offset):
        offsets.extend(record.origin.offset for record in source.poll(0.1, paused=False))
        return offset in offsets

    with closing(open_source(settings)) as source:
        wait_for(lambda: reached(4), 60, "the first records")
        source._consumer.seek(TopicPartition(topic, 0), 0)
        kafka.produce(values[4:])
        wait_for(lambda: reached(5), 60, "the new record")
    assert offsets == list(range(6))


def test_a_batch_whose_codec_is_missing_ends_the_daemon_and_is_not_skipped(kafka, monkeypatch):
    kafka.produce(encoded(oscillators(1, 50)), compression_type="lz4", linger_ms=50)
    monkeypatch.setattr("kafka.codec.has_lz4", lambda: False)
    topic = kafka.topics["observations"]
    settings = [*on_kafka(kafka.address), f"kafka.topics.observations={topic}", f"kafka.group_id={topic}"]
    with closing(open_source(load_settings(None, settings))) as source, pytest.raises(InputError, match="lz4"):
        wait_for(lambda: source.poll(0.1, paused=False), 60, "the batch")


def test_topics_in_other_forms_give_the_same_forecasts_and_wait_for_their_registry(kafka, registry):
    values, mappings = oscillators(1, 60), {}
    example = forms.frames_of({"": values})[0]
    writers = forms.MESSAGES | {"avro": forms.avro(registry.url, example)}
    writers["keyed"] = {"format": "json", "stream": "$key", "time": "$timestamp"}, lambda own: [forms.dump(own.flat)]
    for (form, (mapping, writer)), codec in zip(writers.items(), cycle(["gzip", "lz4", "snappy", "zstd"])):
        mappings[topic := f"{kafka.topics['observations']}.{form}"] = mapping
        with closing(KafkaProducer(bootstrap_servers=kafka.address, compression_type=codec, linger_ms=20)) as producer:
            for frame in forms.frames_of({form: values}):
                for value in writer(frame):
                    producer.send(topic, value, form.encode(), timestamp_ms=frame.ms)
    registry.status = 503
    topics = f"kafka.topics.observations={json.dumps(list(mappings))}", f"input.topics={json.dumps(mappings)}"
    with kafka.daemon(*topics, "training.enabled=false") as daemon:
        daemon.wait_for(lambda: "the input waits" in daemon.log, 60, "the registry to be missed")
        wait_for(lambda: daemon.get("/readyz")[0] == 503, 5, "the outage to show")
        registry.status = 200
        daemon.wait_for(lambda: daemon.metric("msgode_forecasts_total") == 5 * len(writers), 60, "all forecasts")
        assert daemon.stop() == 0
    forecasts = kafka.read("forecasts")
    made = [[(own["t"], own["nodes"]) for own in forecasts if own["stream"] == form] for form in writers]
    assert made == [made[0]] * len(writers)
    assert kafka.read("rejected") == []


def test_check_finds_a_stream_in_several_partitions_and_commits_and_creates_nothing(kafka, capsys):
    topic, missing = kafka.topics["observations"], kafka.topics["events"]
    with kafka.admin() as admin:
        admin.create_topics({topic: {"num_partitions": 2}}, wait_for_metadata=True)
    with closing(KafkaProducer(bootstrap_servers=kafka.address)) as producer:
        for name, spread in ("whole", 1), ("split", 2):
            for at, seen in enumerate(observations(oscillators(1, 100), stream=name)):
                producer.send(topic, wire.encode(seen), partition=at % spread)
    settings = [*on_kafka(kafka.address), f"kafka.topics.observations=[{topic}, {missing}]", f"kafka.group_id={topic}"]
    assert main(["check", *sets(settings)]) == 1
    out = capsys.readouterr().out
    assert "Sampled 200 records: 2 streams" in out
    assert f"stream 'split': it is spread over 2 partitions of {topic}" in out
    assert f"{missing} does not exist" in out
    assert "stream 'whole'" not in out
    assert kafka.committed() is None
    with kafka.admin() as admin:
        assert missing not in admin.list_topics()
