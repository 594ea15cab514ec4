"""Users' own messages."""

import json
import math

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import forms
from msgode.streams import memo, records, wire
from msgode.streams.decoding import decoder
from msgode.streams.framing import Cadence, Framer
from msgode.streams.mapping import Input
from msgode.streams.records import InputError, Observation, Origin, Rejection, UnreachableError

STAMP = 1_720_474_028_903
JSON, NARROW = {"format": "json"}, {"format": "json", "node": "id"}
INFLUX, TELEGRAF, SENML = ({"format": name} for name in ("influx", "telegraf", "senml"))


def decode(mapping, *messages, key=None):
    read = decoder(msgspec.convert(mapping, Input))
    values = [message if isinstance(message, bytes) else json.dumps(message).encode() for message in messages]
    return [record for value in values for record in read(Origin("topic", 0, 0, value, key, STAMP))]


def plain(record):
    """A rejection's reason, or an observation's stream, time and values."""
    if isinstance(record, Rejection):
        return record.reason
    named = record.features or {}
    rows = {n: dict(zip(named[n], row, strict=True)) if n in named else list(row) for n, row in record.nodes.items()}
    return (
        record.stream,
        record.t,
        {node: row["value"] if list(row) == ["value"] else row for node, row in rows.items()},
    )


@pytest.mark.parametrize(
    ("mapping", "message", "expected"),
    [
        ({}, {"Device": 7, "TIME": "1970-01-01T00:00:02Z", "ax": 0.1, "ok": True, "note": "x"}, ("7", 2, {"ax": 0.1})),
        ({}, {"t": "2", "a": "1.5", "b": None}, ("topic", 2, {"a": 1.5})),
        ({}, {"t": 2, "imu": {"acc": [1, None, 3]}}, ("topic", 2, {"imu.acc": {"0": 1, "2": 3}})),
        ({"split": "_"}, {"t": 2, "a_x": 1, "a_y": 2}, ("topic", 2, {"a": {"x": 1, "y": 2}})),
        ({"split": ""}, {"t": 2, "a": {"x": 1}}, ("topic", 2, {"a.x": 1})),
        ({"ignore": ["m", "*_raw"]}, {"t": 2, "m": {"n": 1}, "mx": 2, "x_RAW": 3}, ("topic", 2, {"mx": 2})),
        ({"nodes": {"a": ["AY", "ax", "az"]}}, {"t": 2, "ax": 1, "ay": 2, "b": 3}, ("topic", 2, {"a": [2, 1, None]})),
        (
            {"features": ["y", "x"]},
            {"t": 2, "a": {"x": 1, "y": 2, "z": 3}, "b": 4},
            ("topic", 2, {"a": [2, 1], "b": [4]}),
        ),
        ({"stream": ["site", "id"]}, {"site": "x", "id": 4, "t": 2, "a": 1}, ("x/4", 2, {"a": 1})),
        ({"stream_name": "rig"}, {"device": "x", "t": 2, "a": 1}, ("rig", 2, {"a": 1})),
        ({"time": "$timestamp", "time_unit": "s"}, {"a": 1}, ("topic", STAMP / 1000, {"a": 1})),
        (
            {"time": ["d", "h"], "time_format": "%d/%m/%Y %H:%M"},
            {"d": "02/01/1970", "h": "0:01", "a": 1},
            ("topic", 86460, {"a": 1}),
        ),
        ({"node": "id"}, {"id": "s0", "timestamp": STAMP, "value": 4, "seq": 9}, ("topic", STAMP / 1000, {"s0": 4})),
        ({"node": "device"}, {"device": "s0", "t": 2, "x": 4, "y": 5}, ("topic", 2, {"s0": {"x": 4, "y": 5}})),
        (
            {"node": "id", "feature": "axis", "value": "v"},
            {"id": 1, "axis": "x", "t": 2, "v": True},
            ("topic", 2, {"1": {"x": 1}}),
        ),
        ({"node": "id", "ignore": "door"}, {"id": "door", "t": 2, "value": "open"}, ("topic", 2, {})),
        ({"node": "id"}, {"id": "s0", "t": 2, "value": None}, ("topic", 2, {})),
        (
            {"node": "id", "records": "all"},
            {"device": "d", "t": 2, "all": [{"id": "s", "value": 1}]},
            ("d", 2, {"s": 1}),
        ),
        ({}, [{"t": 2, "a": 1}], ("topic", 2, {"a": 1})),
    ],
)
def test_a_mapping_finds_the_stream_the_time_and_the_values(mapping, message, expected):
    assert [*map(plain, decode(JSON | mapping, message, message))] == [expected] * 2


def test_the_key_is_the_stream_unless_it_only_repeats_the_sensor():
    message = {"id": "s0", "t": 1, "value": 2}
    assert [decode(NARROW, message, key=key)[0].stream for key in (b"rig\xff", b"s0")] == ["rig\\xff", "topic"]
    assert decode(NARROW | {"stream": "$key"}, message, key=b"s0")[0].stream == "s0"


def test_the_graph_and_the_run_are_mapped():
    [seen] = decode(JSON | {"edges": [["a", "b", 1], ["b", 3]], "run": "trial"}, {"t": 1, "a": 1, "trial": 4})
    assert (seen.edges, seen.run, list(seen.nodes)) == ([("a", "b", "1"), ("b", "3", "")], "4", ["a"])
    assert decode({"edges": []}, {"stream": "s", "t": 1, "nodes": {}})[0].edges == []


def test_a_rate_counts_each_stream_s_frames_from_its_first_record():
    wide = decode(JSON | {"rate": 4}, *({"device": name, "a": 1} for name in "xyxx"))
    narrow = decode(NARROW | {"rate": 4}, *({"id": name, "value": 1} for name in ("a.x", "a.y", "a.x", "b", "b")))
    assert [seen.t - STAMP / 1000 for seen in wide] == [0, 0, 0.25, 0.5]
    assert [seen.t - STAMP / 1000 for seen in narrow] == [0, 0, 0.25, 0.25, 0.5]


def test_line_protocol_s_escapes_and_types():
    line = rb'my\ imu\,x,unit=u\=0,host=a\ b ok=true,s="a \"b\", c=\\' + b"\n" + rb'd\\",n\==-2i,u=3u,a\ x=.5e1 2'
    assert [*map(plain, decode(INFLUX, b"# note\n" + line + b"\r\n\n" + line))] == [
        ("a b", 2, {"my imu,x/u=0": {"a x": 5, "n=": -2, "u": 3}})
    ] * 2
    assert [*map(plain, decode(INFLUX, b"cpu  pi=3i,value=1", b"cpu value=1  2"))] == [
        ("topic", STAMP / 1000, {"cpu": {"pi": 3, "value": 1}}),
        ("topic", 2, {"cpu": 1}),
    ]


def test_a_point_s_fields_have_one_order_however_they_are_written():
    lines = b"a y=2,x10=1,x9=0 1", b"a x10=1,x9=0,y=2 1", b"a x9=0,y=2,x10=1 1"
    assert {(seen.features["a"], tuple(seen.nodes["a"])) for seen in decode(INFLUX, *lines)} == {
        (("x9", "x10", "y"), (0, 1, 2))
    }


def test_senml_s_base_fields_hold_until_replaced_and_small_times_are_relative():
    pack = [
        {"bn": "urn:dev:1:", "bt": 1.32e9, "bu": "A", "bv": 10, "bver": 5, "n": "volts", "u": "V", "v": 1},
        {"n": "amps", "t": -0.1, "v": 2},
        {"t": -0.1, "v": 3},
        {"n": "label", "vs": "x"},
        {"bn": "other/", "bt": 0, "bv": 0, "bs": 5, "n": "energy", "t": -3, "s": 1},
    ]
    assert [*map(plain, decode(SENML, pack))] == [
        ("urn:dev:1", 1.32e9, {"volts": 11}),
        ("urn:dev:1", 1319999999.9, {"amps": 12, "A": 13}),
        ("other", 1720474025.903, {"energy": 6}),
    ]
    assert plain(decode(SENML | {"stream_name": "all"}, pack)[0]) == ("all", 1.32e9, {"urn:dev:1:volts": 11})


def nested(depth):
    return b'{"t":1,"a":' + b"[" * depth + b"1" + b"]" * depth + b"}"


REFUSED = [
    (JSON, b"{", "not_json", "truncated"),
    (JSON, b"[]", "bad_field", "an object"),
    (JSON, {"a": 1}, "bad_field", "input.time"),
    (JSON, {"t": "noon", "a": 1}, "bad_time", "noon"),
    (JSON, {"t": True, "a": 1}, "bad_time", "bool"),
    (JSON, {"t": 1, "note": "x", "device": "d"}, "bad_field", "holds a number"),
    (JSON, {"t": 1, "machine": "m1", "a": 1}, "bad_field", "'machine' may tell devices"),
    (JSON | {"stream": "devcie"}, {"t": 1, "device": "d", "a": 1}, "bad_field", "no field 'devcie'"),
    (JSON | {"stream": "$key"}, {"t": 1, "a": 1}, "bad_field", "'$key' is empty"),
    (JSON | {"nodes": {"a": "typo"}}, {"t": 1, "a": 1}, "bad_field", "holds a number"),
    (NARROW, {"t": 1, "id": "s", "value": "ERR"}, "bad_value", "'value'"),
    (JSON, {"t": 1, "a": 10**400}, "bad_value", ""),
    (JSON, nested(records.MAX_DEPTH), "too_large", "at most 32 deep"),
    (JSON, nested(100_000), "too_large", "nested"),
    (JSON, b" " * (records.MAX_RECORD_BYTES + 1), "too_large", "bytes"),
    (JSON, {"t": 1, "a": [0] * records.MAX_FIELDS}, "too_large", "100000 fields"),
    (JSON, {"t": 1, "a": [0] * 257}, "too_large", "256 values per node"),
    (JSON, {"t": 1} | {f"n{at}": 0 for at in range(5001)}, "too_large", "5000 nodes"),
    (JSON, {"t": 1, "n" * 257: 0}, "too_large", "256 characters"),
    (JSON, {"t": 1, "device": "n" * 257, "a": 0}, "too_large", "256 characters"),
    (TELEGRAF, {"name": "a", "timestamp": 1}, "bad_field", "needs `fields`"),
    (INFLUX, b"a x", "bad_format", "measurement,tag"),
    (INFLUX, b"a,b x=1 1", "bad_format", "measurement,tag"),
    (INFLUX, b'a x="\xff"', "bad_format", "utf-8"),
    (INFLUX, b"a x=1 1 1", "bad_format", "measurement,tag"),
    (INFLUX, b"a x=1\n" * (records.MAX_BATCH + 1), "too_large", "50000 parts"),
    (INFLUX, b"", "bad_field", "no reading"),
    (SENML, [{"n": "a", "v": 1, "x_": 1}], "bad_format", "must be understood"),
    (SENML, [{"n": "a", "v": 1, "bver": 11}], "bad_format", "version"),
    (SENML, {"n": "a", "v": 1}, "bad_field", "array"),
]


@pytest.mark.parametrize(("mapping", "message", "reason", "cause"), REFUSED, ids=range(len(REFUSED)))
def test_a_bad_message_is_refused_by_name(mapping, message, reason, cause):
    [rejection] = decode(mapping, message)
    assert rejection.reason == reason
    assert cause in rejection.detail


def test_bad_parts_of_a_batch_cost_only_themselves_and_one_rejection_for_each_reason():
    found = decode(INFLUX, b"a x=1,y=1 1\nnonsense\na x=1e31,y=2 2\nmore nonsense\na x=3,y=3 3")
    assert [plain(record) for record in found] == [
        ("topic", 1, {"a": {"x": 1, "y": 1}}),
        ("topic", 2, {"a": {"x": None, "y": 2}}),
        ("topic", 3, {"a": {"x": 3, "y": 3}}),
        "bad_format",
        "bad_value",
    ]
    assert "1 more" in found[3].detail


def test_ever_new_names_do_not_fill_the_memory():
    cache = memo.Memo()
    for at in range(1000):
        assert cache.keep(at, "x", memo.ROOM // 10) == cache[at]
    assert len(cache) <= 11


# Avro

ROW = {"type": "record", "name": "Row", "fields": [{"name": "t", "type": "long"}, {"name": "a", "type": "double"}]}


def avro(registry):
    return {"format": "avro", "registry": {"url": registry.url}}


def stored(registry, schema, body=b"", **more):
    registry.schemas.append({"schema": json.dumps(schema)} | more)
    return b"\0" + len(registry.schemas).to_bytes(4) + body


def test_avro_follows_a_schema_s_references_and_its_changes(registry):
    old = forms.avro_writer(registry.url, ROW)({"t": 1, "a": 2})
    price = {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 1}
    fields = [{"name": "time", "type": "int"}, {"name": "b", "type": ["null", price]}, {"name": "c", "type": "Row"}]
    references = [{"name": "Row", "subject": "row", "version": 1}]
    new = stored(
        registry, {"type": "record", "name": "New", "fields": fields}, b"\4\2\2\x0f" + old[5:], references=references
    )
    assert [*map(plain, decode(avro(registry), old, new))] == [
        ("topic", 1, {"a": 2}),
        ("topic", 2, {"b": 1.5, "c": {"t": 1, "a": 2}}),
    ]


def test_avro_that_cannot_be_read_is_rejected(registry):
    good = forms.avro_writer(registry.url, ROW)({"t": 1, "a": 2})
    endless = {"type": "record", "name": "Chain", "fields": [{"name": "next", "type": ["null", "Chain"]}]}
    causes = {
        b"{}": "zero byte",
        good[:-1]: "does not fit",
        good + b"\0": "longer",
        b"\0\0\0\1\0": "does not have it",
        stored(registry, endless, b"\2" * 100_000): "recursive",
        stored(registry, {"type": "array", "items": "null"}, b"\xfe" * 8 + b"\1"): "empty values",
        stored(registry, {}, schemaType="JSON"): "not Avro",
    }
    for rejection, cause in zip(decode(avro(registry), *causes), causes.values(), strict=True):
        assert rejection.reason == "bad_format"
        assert cause in rejection.detail


@pytest.mark.parametrize(("status", "error"), [(503, UnreachableError), (401, InputError)])
def test_a_failing_registry_rejects_nothing_and_shows_no_secret(registry, status, error):
    good, registry.status = forms.avro_writer(registry.url, ROW)({"t": 1, "a": 2}), status
    mapping = {"format": "avro", "registry": {"url": registry.url, "basic.auth.user.info": "me:hunter2"}}
    with pytest.raises(InputError, match=str(status)) as raised:
        decode(mapping, good)
    assert raised.type is error
    assert "hunter2" not in f"{raised.value} {msgspec.convert({'topics': {'a': mapping}} | mapping, Input)!r}"


# No input makes a decoder raise.

KEYS = "t id value device run all a a.x b . n v s u bn bt bv bver name tags fields timestamp metrics $key "
NAMES = st.sampled_from(KEYS.split(" "))
ATOMS = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["1", "s", "", "1e999", 10**400, 1e308])
)
ANY = st.recursive(
    ATOMS | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=5,
)
CHANGES = st.dictionaries(NAMES, ANY, max_size=3)
WORDS = st.lists(st.sampled_from([*'ax =,\\"\n1.-eiut#\0', "é", "nan", "a x=1", ",host=", " 5", "[", "{"]), max_size=14)
VALID = {"t": 1, "id": "s", "value": 2, "device": "d", "all": [{"a": 1}]}
METRIC = {"name": "m", "tags": {"id": "s"}, "fields": {"value": 1, "a": 2}, "timestamp": 1}
INPUTS = {
    "json": CHANGES.map(lambda changes: VALID | changes),
    "telegraf": st.one_of(
        CHANGES.map(lambda changes: METRIC | changes),
        CHANGES.map(lambda changes: {"metrics": [METRIC, METRIC | {"fields": METRIC["fields"] | changes}]}),
    ),
    "senml": st.lists(CHANGES.map(lambda changes: {"n": "a", "v": 1} | changes), max_size=3),
    "influx": WORDS.map(lambda words: ("a,id=s x=1 1\n" + "".join(words)).encode()),
}
MAPPINGS = st.sampled_from(
    [
        {},
        {"node": "id"},
        {"node": "id", "feature": "a", "value": "value", "rate": 2},
        {"stream": ["a", "$key"], "time": ["t", "a"], "time_format": "%Y %m"},
        {"records": "all", "features": ["x", "value"], "split": ""},
        {"nodes": {"a": ["a", "b", "m/s.a"]}, "time": "a", "run": "b", "edges": [["a", "b"]]},
    ]
)


def is_sound(found):
    framer = Framer(Cadence(1.0, 10, 1, 1))
    for record in found:
        assert json.loads(encoded := wire.encode(record))
        if isinstance(record, Observation):
            assert isinstance(decoder(Input())(Origin("", 0, 0, encoded))[0], Observation)
            assert math.isfinite(record.t)
            framer.queue.append(record)
    list(iter(framer.advance, None))
    return bool(found)


@pytest.mark.parametrize("form", INPUTS)
@given(data=st.data(), mapping=MAPPINGS)
def test_any_message_gives_sound_observations_or_rejections(form, data, mapping):
    messages = data.draw(st.lists(INPUTS[form] | st.binary(max_size=20) | ANY, min_size=1, max_size=3))
    together = decode({"format": form} | mapping, *messages, *messages)
    assert is_sound(together)
    if "rate" not in mapping:
        alone = [record for message in messages for record in decode({"format": form} | mapping, message)]
        assert [*map(plain, together)] == [*map(plain, alone)] * 2


@given(st.lists(st.tuples(INPUTS["json"], st.sampled_from([1, 20, 70])), min_size=1, max_size=3), MAPPINGS)
def test_a_run_of_like_messages_changes_nothing_about_the_next(runs, mapping):
    mapping = JSON | mapping | {"rate": None}
    alone = [plain(record) for message, count in runs for record in decode(mapping, message) * count]
    assert [*map(plain, decode(mapping, *(message for message, count in runs for _ in range(count))))] == alone


def test_any_avro_gives_sound_observations_or_rejections(registry):
    kinds = {"device": "string", "t": {"type": "long", "logicalType": "timestamp-micros"}, "b": ["null", "float"]}
    kinds |= {"a": {"type": "array", "items": "double"}, "m": {"type": "map", "values": "int"}}
    schema = {"type": "record", "name": "R", "fields": [{"name": name, "type": kind} for name, kind in kinds.items()]}
    good = forms.avro_writer(registry.url, schema)({"device": "d", "t": 1, "b": 1, "a": [1, 2], "m": {"k": 1}})
    read = decoder(msgspec.convert(avro(registry), Input))

    @given(st.integers(5, len(good)), st.binary(max_size=10), st.integers(0, 10))
    def damaged(at, junk, cut):
        assert is_sound(read(Origin("topic", 0, 0, good[:at] + junk + good[at + cut :])))

    damaged()
