"""One recording, in every form, gives the same forecasts."""

import msgspec
import numpy as np
import pytest

from benchmarks import forms
from benchmarks.processes import schema_registry
from msgode.streams import files, wire
from msgode.streams.decoding import decoder
from msgode.streams.mapping import Input
from msgode.streams.records import Origin
from tests.conftest import require
from tests.systems import oscillators, play

FRAMES = forms.frames_of({"left": oscillators(1, 150, 5), "right": oscillators(3, 150, 6)})


def decoded(mapping, write, frames=FRAMES):
    decode = decoder(msgspec.convert(mapping, Input))
    return [record for frame in frames for value in write(frame) for record in decode(Origin("t", 0, 0, value))]


def outputs(records, modes, *overrides):
    summary, forecasts, events = play(records, modes, *overrides)
    assert not summary.rejected
    assert {names for own in forecasts for names in (own.features or {}).values()} <= {("f0", "f1")}
    return sorted(wire.encode(msgspec.structs.replace(own, features=None)) for own in forecasts), events


@pytest.fixture(scope="module")
def modes(slow_mode, fast_mode):
    return slow_mode, fast_mode


@pytest.fixture(scope="module")
def expected(modes):
    forecasts, events = outputs(decoded(*forms.MESSAGES["native"]), modes)
    assert len(forecasts) == 28
    assert {event.mode for event in events} == {mode.id for mode in modes}
    return forecasts, events


@pytest.mark.parametrize("form", forms.MESSAGES)
def test_messages(form, modes, expected):
    assert outputs(decoded(*forms.MESSAGES[form]), modes) == expected


def test_avro_with_a_real_registry(modes, expected):
    require("java", "mvn")
    with schema_registry() as url:
        mapping, write = forms.avro(url, FRAMES[0])
        assert outputs(decoded(mapping, write), modes) == expected
        [unknown] = decoded(mapping, lambda _: [b"\0\0\0\1\0"], FRAMES[:1])
    assert "the registry does not have it" in unknown.detail


@pytest.mark.parametrize("form", forms.FILES)
def test_files(form, tmp_path, modes, expected):
    mapping, write = forms.FILES[form]
    assert outputs(files.read(write(tmp_path, FRAMES), Input(**mapping)), modes) == expected


def test_named_features_survive_the_native_form(modes, expected):
    values = map(wire.encode, decoded(*forms.MESSAGES["narrow"]))
    assert outputs(decoded({}, lambda value: [value], values), modes) == expected


def test_one_value_per_message_learns_the_same_mode_at_the_same_time():
    frames = forms.frames_of({"left": oscillators(1, 330, 5), "right": oscillators(1, 330, 6)})
    wide, narrow = (
        outputs(decoded(*forms.MESSAGES[form], frames), [], "training.steps=60") for form in ("wide", "narrow")
    )
    assert "created" in [event.event for event in wide[1]]
    assert narrow == wide


def test_a_thousand_sensors_on_their_own_clocks():
    rng = np.random.default_rng(0)
    lags = rng.uniform(0, 1000, 1000)
    moments = sorted((round(frame * 1000 + lag), sensor) for frame in range(32) for sensor, lag in enumerate(lags))
    values = [forms.dump({"sensorId": f"s{at}", "timestamp": forms.START_MS + ms, "value": at}) for ms, at in moments]
    summary, forecasts, _ = play(decoded({"format": "json", "node": "sensorId"}, lambda value: [value], values))
    assert not summary.rejected
    assert np.diff(forecasts[-1].times) == pytest.approx(1)
    assert {name: node.mean[-1, 0] for name, node in forecasts[-1].nodes.items()} == {
        f"s{at}": at for at in range(1000)
    }
