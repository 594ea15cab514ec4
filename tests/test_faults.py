"""A faulty sensor is not a new mode."""

import numpy as np
import pytest

import msgode
from msgode.daemon.engine import Engine
from msgode.model.faults import StuckChannels, despiked
from msgode.model.pool import Pool
from msgode.streams.records import Observation
from tests.systems import QUICK, observations, oscillators, play, window


def stuck_after(values, restart=None):
    faults = StuckChannels(values.shape[1:])
    for at in range(0, len(values), 10):
        faults.observe(values[at : at + 10], restarted=at in (0, restart))
    return np.argwhere(faults.stuck).tolist()


def test_only_a_channel_that_used_to_move_can_be_stuck():
    values = oscillators(1, 300)
    values[:, 0, 0], values[:, 0, 1] = 4, np.arange(300) // 80
    values[285:, 1, 0] = 0.5
    assert stuck_after(values) == stuck_after(values, restart=290) == [[1, 0]]
    values[290:, 1, 0] = 0.7
    assert stuck_after(values, restart=290) == []


def test_a_system_at_rest_has_no_stuck_sensors():
    values = oscillators(1, 300)
    values[200:] = values[200]
    assert stuck_after(values) == []


def test_a_lone_spike_is_left_out_of_training_and_a_step_is_not():
    values = oscillators(1, 300)
    values[50, 0, 0], values[297:, 1, 1] = 1e6, 50
    assert np.argwhere(np.isnan(despiked(window(values)).values)).tolist() == [[50, 0, 0]]


def spoil(fault, values):
    if fault == "stuck channel":
        values[200:, 1, 0] = values[200, 1, 0]
    elif fault == "stuck node":
        values[200:, 1] = 0
    elif fault == "dead node":
        values[200:, 1] = np.nan
    elif fault == "spike":
        values[[209, 400], 1] = values[605] = 1e6
    records = observations(values)
    if fault == "long gap":
        records[300:] = [Observation(record.stream, record.t + 5000, record.nodes) for record in records[300:]]
    elif fault == "absent node":
        records = [Observation(r.stream, r.t, {name: r.nodes[name] for name in ("n0", "n2")}) for r in records]
    return records


@pytest.mark.parametrize("fault", ["stuck channel", "stuck node", "dead node", "absent node", "spike", "long gap"])
def test_the_stream_keeps_its_mode_and_nothing_is_learned(fault, slow_mode, fast_mode):
    summary, forecasts, events = play(spoil(fault, oscillators(1, 1000, seed=3)), [slow_mode, fast_mode])
    assert [(event.event, event.mode) for event in events] == [("switched", slow_mode.id)]
    assert forecasts[-1].mode == slow_mode.id
    assert len(summary.modes) == 2


def test_a_node_that_a_new_run_lacks_counts_as_dead_unless_most_are_gone():
    engine = Engine(msgode.load_settings(None, QUICK), Pool())
    for run, (nodes, kept) in enumerate([(5, 5), (4, 5), (2, 2)]):
        result = engine.step(observations(oscillators(1, 30, nodes=nodes), run=str(run)))
        assert (len(result.outputs[-1].nodes), len(engine.streams["stream"].past.nodes)) == (nodes, kept)


def test_a_real_change_is_still_seen_with_a_dead_sensor(slow_mode, fast_mode):
    values = spoil("dead node", np.concatenate([oscillators(1, 400, seed=3), oscillators(3, 200, seed=4)]))
    events = play(values, [slow_mode, fast_mode])[2]
    assert [event.mode for event in events] == [slow_mode.id, None, fast_mode.id]


def test_a_stuck_channel_is_forecast_to_stay(slow_mode):
    values = oscillators(1, 600, seed=3)
    last = play(spoil("stuck channel", values), [slow_mode])[1][-1]
    assert last.nodes["n1"].mean[:, 0] == pytest.approx(values[-1, 1, 0], abs=0.02)


def test_a_spike_does_not_spoil_the_mode_that_is_learned_around_it(slow_mode):
    values = oscillators(1, 500)
    values[100, 0, 0] = 1e9
    learned = []
    play(observations(values), learned=learned)
    assert learned[0].scaler.scale == pytest.approx(slow_mode.scaler.scale, rel=0.2)


def test_a_machine_that_stops_leaves_its_mode_and_finds_it_again(slow_mode):
    values = oscillators(1, 1400, seed=3)
    values[200:1200] = values[200]
    events = play(observations(values), [slow_mode])[2]
    assert [event.event for event in events] == ["switched", "drift", "switched"]
