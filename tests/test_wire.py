import base64
import json
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msgode.streams import wire
from msgode.streams.records import MAX_RECORD_BYTES, Forecast, NodeForecast, Observation, Origin, Rejection
from msgode.streams.times import TimeFormat, measure_step


def decode(value, **clock):
    value = value if isinstance(value, bytes) else json.dumps(value).encode()
    return wire.decode(Origin("topic", 3, 41, value), TimeFormat(**clock))


def test_an_observation_survives_a_round_trip():
    message = {"stream": "r", "t": 12.5, "nodes": {"a": [0.1, None]}, "edges": [["a", "b", 1], ["b", "a"]], "run": "x"}
    observation = decode(message)
    assert observation.edges == [("a", "b", "1"), ("b", "a", "")]
    again = decode(wire.encode(observation))
    assert (again.stream, again.t, again.nodes, again.edges, again.run) == (
        "r",
        12.5,
        message["nodes"],
        observation.edges,
        "x",
    )


@pytest.mark.parametrize(
    "t",
    [
        1720474028.5,
        1720474028500,
        1720474028500000,
        1720474028500000000,
        "2024-07-08T21:27:08.5Z",
        "2024-07-08 21:27:08.500",
        "2024-07-08T23:27:08.5+02:00",
    ],
)
def test_every_spelling_of_a_time_gives_the_same_seconds(t):
    assert decode({"stream": "s", "t": t, "nodes": {}}).t == 1720474028.5


def test_a_unit_and_a_zone_can_be_given():
    assert decode({"stream": "s", "t": 1500, "nodes": {}}, unit="ms").t == 1.5
    assert decode({"stream": "s", "t": "1970-01-01T09:00:01", "nodes": {}}, zone=ZoneInfo("Asia/Tokyo")).t == 1


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (b"{", "not_json"),
        (b"", "not_json"),
        (b'{"stream":"\xff","t":1,"nodes":{}}', "not_json"),
        (b'{"stream":"s","t":1,"nodes":{"a":[NaN]}}', "not_json"),
        (b"[1]", "bad_field"),
        (b'{"stream":"s","nodes":{}}', "bad_field"),
        (b'{"stream":"s","t":1,"nodes":{},"edges":[["a"]]}', "bad_field"),
        (b'{"stream":"s","t":"noon","nodes":{}}', "bad_time"),
        (b'{"stream":"s","t":1e300,"nodes":{}}', "bad_time"),
        (b'{"stream":"s","t":1,"nodes":{"a":[1e300]}}', "bad_value"),
        (b'{"stream":"s","t":1,"nodes":{"a":["1"]}}', "bad_value"),
        pytest.param(b'{"x":' + b"[" * 200_000, "too_large", id="deep"),
        pytest.param(b" " * (MAX_RECORD_BYTES + 1), "too_large", id="long"),
    ],
)
def test_a_bad_record_is_rejected_with_its_reason_and_place(value, reason):
    record = json.loads(wire.encode(decode(value)))
    assert (record["reason"], record["topic"], record["partition"], record["offset"]) == (reason, "topic", 3, 41)
    assert base64.b64decode(record["value_base64"]) == value[: wire.KEPT_BYTES]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
    max_leaves=6,
)


@given(st.binary() | st.dictionaries(st.sampled_from(["stream", "t", "nodes", "edges", "run"]), JSON, max_size=2))
def test_decoding_never_raises(value):
    record = decode(value if isinstance(value, bytes) else {"stream": "s", "t": 0, "nodes": {"a": [1]}} | value)
    assert isinstance(record, Observation | Rejection)
    assert json.loads(wire.encode(record))


def test_a_large_forecast_is_split_by_nodes():
    band = np.random.default_rng(0).normal(size=(20, 4))
    nodes = {f"n{index}": NodeForecast(band, band, band) for index in range(50)}
    forecast = Forecast("id", "s", None, 1.0, None, None, np.arange(20.0), nodes)
    encoded = list(wire.encode_within(forecast, 30_000))
    parts = [json.loads(part) for part in encoded]
    assert max(map(len, encoded)) <= 30_000
    assert [(part["part"], part["parts"]) for part in parts] == [(at, len(parts)) for at in range(len(parts))]
    assert [name for part in parts for name in part["nodes"]] == list(nodes)
    assert list(json.loads(wire.encode(forecast))) == [
        "id",
        "stream",
        "run",
        "t",
        "mode",
        "mode_name",
        "times",
        "nodes",
    ]


@pytest.mark.parametrize("step", [0.001, 1 / 120, 0.04, 1, 3600])
@pytest.mark.parametrize(("seen", "jitter", "error"), [(1, 0, 1e-9), (0.4, 0, 1e-9), (1, 0.2, 0.05), (0.7, 0.05, 0.05)])
def test_the_step_is_measured_through_dropouts_and_jitter(step, seen, jitter, error):
    rng = np.random.default_rng(0)
    times = (np.arange(200) + rng.uniform(-jitter, jitter, 200))[rng.random(200) < seen] * step
    assert measure_step(np.diff(times)) == pytest.approx(step, rel=error)
