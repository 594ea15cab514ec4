import json
from dataclasses import replace
from itertools import chain

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import msgode
from msgode.daemon import engine as engine_module
from msgode.daemon.engine import Engine
from msgode.daemon.metrics import Metrics
from msgode.daemon.scorecard import FORECASTERS
from msgode.model.learning import learn
from msgode.model.pool import Pool
from msgode.streams import wire
from msgode.streams.records import Forecast, Observation
from tests.systems import QUICK, RECIPE, observations, only, oscillators, play, there_and_back, window

SETTINGS = msgode.load_settings(None, QUICK)


def interleaved(streams):
    return list(chain.from_iterable(zip(*streams, strict=True)))


@pytest.fixture(scope="module")
def journey():
    return play(observations(there_and_back()))


def test_two_regimes_are_learned_and_the_first_is_recognised(journey):
    summary, forecasts, events = journey
    first, second = summary.modes
    assert [(event.event, event.mode) for event in events] == [
        ("learning", None),
        ("created", first),
        ("drift", None),
        ("learning", None),
        ("created", second),
        ("drift", None),
        ("switched", first),
        ("refined", first),
    ]
    assert [event.evidence.start for event in events if event.event == "drift"] == pytest.approx([70, 140], abs=1.5)
    assert events[-2].evidence.errors[first] < events[-2].evidence.errors[second]
    assert {forecast.mode for forecast in forecasts if forecast.t > 147} == {first}
    assert summary.errors["forecast"] / 1.05 <= summary.errors["linear"] < 0.3 * summary.errors["last_value"]


def test_forecasts_keep_their_cadence_and_their_ids_are_distinct(journey):
    _, forecasts, _ = journey
    assert [forecast.t for forecast in forecasts] == pytest.approx(np.arange(19, 2100, 10) * 0.1)
    assert forecasts[0].times == pytest.approx(1.9 + 0.1 * np.arange(1, 9))
    assert len({forecast.id for forecast in forecasts}) == len(forecasts)


def test_the_summary_s_errors_are_those_of_the_published_forecasts(journey):
    summary, forecasts, _ = journey
    values, rows = there_and_back(), []
    for forecast in forecasts[:-1]:
        seen = round(forecast.t / 0.1) + 1
        mean, truth = np.stack([node.mean for node in forecast.nodes.values()], 1), values[seen : seen + 8]
        rows.append([((guess - truth) ** 2 / values.var(0)).mean() for guess in (mean, values[seen - 1])])
    assert [summary.errors["forecast"], summary.errors["last_value"]] == pytest.approx(np.mean(rows, 0))


@pytest.mark.parametrize("cut", [20, 610, 1273])
def test_no_forecast_depends_on_a_later_observation(journey, cut):
    values = there_and_back()[: cut + 60]
    values[cut:] = np.random.default_rng(0).normal(5, 3, values[cut:].shape)
    changed, original = play(observations(values))[1], journey[1]
    earlier = cut // 10 - 1
    assert list(map(wire.encode, changed[:earlier])) == list(map(wire.encode, original[:earlier]))
    assert wire.encode(changed[earlier]) != wire.encode(original[earlier])


def test_many_streams_in_one_regime_pool_their_frames_into_one_mode():
    streams = [observations(oscillators(2, 260, seed), stream=f"s{seed}") for seed in range(8)]
    summary, forecasts, _ = play(interleaved(streams))
    assert len(summary.modes) == summary.events["learning"] == 1
    assert {forecast.mode for forecast in forecasts[-8:]} == set(summary.modes)


def test_streams_in_different_regimes_do_not_mix():
    streams = [observations(oscillators(1 + seed % 2 * 2, 300, seed), stream=f"s{seed}") for seed in range(8)]
    summary, forecasts, _ = play(interleaved(streams))
    final = [mode for _, mode in sorted((forecast.stream, forecast.mode) for forecast in forecasts[-8:])]
    assert len(summary.modes) == 2
    assert final == final[:2] * 4
    assert set(final) == set(summary.modes)


def test_a_backlog_queues_one_job_per_regime_without_waiting_for_any():
    result = Engine(SETTINGS, Pool()).step(observations(there_and_back()))
    assert len(only(Forecast, result.outputs)) == 209
    spans = [[(run.times.min(), run.times.max()) for run in job.runs] for job in result.jobs]
    assert [{(start // 70 % 2, end // 70 % 2) for start, end in job} for job in spans] in (
        [{(0, 0)}, {(1, 1)}],
        [{(1, 1)}, {(0, 0)}],
    )


@pytest.mark.parametrize("system", ["S2", "S7", "C2"])
def test_the_fallback_does_not_run_wild_at_a_bounce_or_in_a_new_run(system):
    simulation = msgode.Simulation(systems=(system,), streams=10, runs=3, repeat=False, seed=7)
    errors = play(msgode.simulate(simulation), (), "training.enabled=false", "window.horizon=20")[0].errors
    assert errors["forecast"] < 1.05 * errors["last_value"]


def test_exactly_enough_frames_start_a_job_once_the_input_pauses():
    engine, records = Engine(SETTINGS, Pool()), observations(oscillators(1, 400))
    assert engine.step(records[:390], now=0).jobs == engine.step(records[390:], now=1).jobs == []
    assert len(engine.step([], now=3).jobs) == 1


def test_a_regime_too_short_for_one_visit_is_learned_over_several():
    visits = [oscillators(1 + visit % 2 * 2, 280, visit) for visit in range(5)]
    summary, forecasts, _ = play(observations(np.concatenate(visits)))
    assert len(summary.modes) == 2
    assert forecasts[-1].mode == summary.modes[0]


def test_failed_challengers_wait_ever_longer():
    summary, _, events = play(observations(np.random.default_rng(0).normal(size=(3300, 3, 2))), (), "training.steps=10")
    starts = [event.t for event in events if event.event == "learning"]
    assert summary.modes == []
    assert len(starts) == 3
    assert np.diff(starts) == pytest.approx([80, 160], abs=15)


def test_a_frozen_pool_recognises_but_never_trains(slow_mode):
    summary, _, _ = play(observations(there_and_back()), [slow_mode], "training.enabled=false")
    assert (summary.modes, summary.events) == ([slow_mode.id], {"switched": 2, "drift": 2})


def test_a_frame_with_a_missing_node_waits_only_briefly():
    engine, records = Engine(SETTINGS, Pool()), observations(oscillators(1, 20))
    records[:1] = [Observation("stream", 0.0, {name: row}) for name, row in records[0].nodes.items()]
    records[-1] = Observation("stream", records[-1].t, {"n0": [0.0, 1.0]})
    assert engine.step(records, now=10).outputs == engine.step([], now=10.1).outputs == []
    assert [forecast.t for forecast in engine.step([], now=11).outputs] == [records[-1].t]


def test_a_dead_sensor_repeats_its_last_value_and_says_so():
    mode = learn([window(oscillators(1, 600))], Pool(), replace(RECIPE, steps=None))
    values = oscillators(1, 430, seed=1)
    values[100:, 1, 0] = values[:, 2] = np.nan
    last = play(observations(values), [mode])[1][-1]
    assert (last.mode, list(last.nodes)) == (mode.id, ["n0", "n1"])
    assert (last.nodes["n0"].unobserved, last.nodes["n1"].unobserved) == ((), (0,))
    assert (last.nodes["n1"].mean[:, 0] == values[99, 1, 0]).all()


def test_neither_the_channels_sizes_nor_epoch_times_at_a_kilohertz_change_the_forecasts():
    values = np.concatenate([oscillators(1, 600), np.ones((600, 1, 2)) * [0, 7]], 1)
    units, levels = np.array([[1e-9], [1], [1e12], [1e6]]), np.array([[0], [1e6], [0], [0]])
    plain, odd = observations(values), observations(values * units + levels)
    odd = [msgspec.structs.replace(seen, t=1_720_474_028 + at / 1000) for at, seen in enumerate(odd)]
    (usual, _, _), (summary, forecasts, _) = play(plain), play(odd)
    assert (len(summary.modes), summary.forecasts, summary.irregularities) == (1, usual.forecasts, {})
    assert summary.errors == pytest.approx(usual.errors, rel=0.05)
    assert summary.errors["forecast"] < 0.1 * summary.errors["last_value"]
    assert (forecasts[-1].nodes["n3"].mean == [0, 7e6]).all()
    assert np.diff([forecasts[-1].t, *forecasts[-1].times]) == pytest.approx(0.001, abs=1e-6)


def test_at_the_limit_a_new_stream_replaces_only_an_idle_one(monkeypatch):
    monkeypatch.setattr(engine_module, "MAX_STREAMS", 2)
    engine = Engine(SETTINGS, Pool())
    a, b, c = (Observation(name, 0, {"x": [1]}) for name in "abc")
    assert [output.reason for output in engine.step([a, b, c], now=0).outputs] == ["too_many_streams"]
    assert engine.step([a, c], now=1000).outputs == []
    assert list(engine.streams) == ["a", "c"]


WILD = st.sampled_from([None, 0.0, 1.0, -1e30, 1e30, 1e-300])
MISHAPS = st.lists(st.tuples(st.integers(0, 149), st.integers(1, 80), st.integers(0, 5), WILD), max_size=5)


@settings(max_examples=40)
@given(mishaps=MISHAPS, stride=st.sampled_from([1, 10, 40]))
def test_whatever_comes_in_only_finite_numbers_go_out(slow_mode, mishaps, stride):
    values = oscillators(1, 150).reshape(150, 6)
    for start, length, channel, value in mishaps:
        values[start : start + length, channel:] = value
    _, forecasts, events = play(observations(values.reshape(150, 3, 2)), [slow_mode], f"window.stride={stride}")
    for forecast in forecasts:
        for node in json.loads(wire.encode(forecast))["nodes"].values():
            lower, mean, upper = np.array([node["lower"], node["mean"], node["upper"]], float)
            assert np.isfinite([lower, upper]).all()
            assert ((lower <= mean) & (mean <= upper)).all()
    assert all(np.isfinite([event.evidence.start, *event.evidence.errors.values()]).all() for event in events)


def test_the_metrics_show_the_error_beside_the_baselines(slow_mode):
    engine, metrics = Engine(SETTINGS, Pool([slow_mode])), Metrics()
    records = observations(oscillators(1, 800, seed=3))
    metrics.count(records, engine.step(records))
    metrics.count_errors()
    metrics.count(records[-2:], engine.step(records[-2:]))
    assert metrics.registry.get_sample_value("msgode_irregularities_total", {"kind": "repeated"}) == 2
    value, known = metrics.registry.get_sample_value, {"mode": "known"}
    scored = value("msgode_scored_values_total", known)
    errors = {name: value("msgode_squared_error_total", known | {"forecaster": name}) / scored for name in FORECASTERS}
    summary = play(records, [slow_mode], "training.enabled=false")[0]
    assert errors == pytest.approx(summary.errors_with_mode, rel=0.25)
    assert value("msgode_covered_values_total", known) / scored == pytest.approx(summary.coverage, abs=0.02)
