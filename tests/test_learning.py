from dataclasses import replace

import numpy as np
import pytest

import msgode
from msgode.daemon.forecasts import window_of
from msgode.daemon.metrics import Metrics
from msgode.model.backbone import frozen_weights
from msgode.model.batch import halves
from msgode.model.choice import choose
from msgode.model.dataset import describe, split
from msgode.model.forgetting import measure, probe_error
from msgode.model.learning import learn
from msgode.model.mode import Probe
from msgode.model.pool import Pool
from msgode.streams.runs import gather
from tests.systems import RECIPE, oscillators, window


def unseen(speed):
    return [window(oscillators(speed, 24, seed)) for seed in range(100, 112)]


@pytest.mark.parametrize("keep", [None, 0.5])
def test_a_mode_forecasts_unseen_data_far_better_than_the_last_value(keep, slow_mode):
    mode = learn([window(oscillators(1, 600))], Pool(), replace(RECIPE, keep=keep)) if keep else slow_mode
    batch, truth = halves(unseen(1))
    assert mode.error(Pool().run([mode], batch) - truth) < 0.1 * mode.error(batch.last - truth)


def test_learning_leaves_the_frozen_weights_and_earlier_forecasts_bit_for_bit(slow_mode):
    def snapshot(pool):
        forecasts = pool.forecast([slow_mode] * 12, unseen(1), 8)
        return frozen_weights(slow_mode.parameters.backbone).tobytes(), np.stack(forecasts).tobytes()

    pool = Pool([slow_mode])
    before = snapshot(pool)
    rival = learn([window(oscillators(2, 600))], pool, RECIPE)
    assert rival.parameters.backbone == slow_mode.parameters.backbone
    assert rival.parameters.mask != slow_mode.parameters.mask
    assert snapshot(pool.add(rival)) == before


def test_selection_finds_each_regime_s_own_mask(slow_mode, fast_mode):
    pool = Pool([slow_mode, fast_mode])
    assert [choose([trial]).mode for trial in pool.trials(unseen(1) + unseen(3))] == [slow_mode] * 12 + [fast_mode] * 12


def test_among_modes_that_all_forecast_a_calm_window_the_one_that_knows_its_values_wins():
    def gliding(spread, runs, seed):
        rng = np.random.default_rng(seed)
        starts, speeds = rng.normal(0, spread, (runs, 1, 4, 1)), rng.normal(0, 0.005, (runs, 1, 4, 1))
        return [window(values) for values in starts + speeds * np.arange(24)[:, None, None]]

    modes = [learn(gliding(spread, 40, 0), Pool(), replace(RECIPE, steps=10)) for spread in (1, 3)]
    pool = Pool(modes := [replace(mode, errors={"network": 0.1}) for mode in modes])
    for mode, spread in zip(modes, (1, 3), strict=True):
        trials = pool.trials(gliding(spread, 40, 1))
        assert np.mean([choose([trial]).mode is mode for trial in trials]) > 0.8


def test_a_mode_is_tried_only_on_streams_that_it_fits(slow_mode):
    values = oscillators(1, 24)
    misfits = [window(values[:, :, :1]), window(values[:, :2]), window(values, step=0.2)]
    assert Pool([slow_mode]).trials(misfits) == [None] * 3


def test_forgetting_is_zero_until_a_rival_steals_a_mode_s_probes(slow_mode, fast_mode):
    def exported(pool, mode):
        metrics = Metrics()
        metrics.show(measure(pool))
        value = metrics.registry.get_sample_value
        return value("msgode_average_forgetting"), value("msgode_mode_forgetting", {"mode": mode.id})

    assert exported(Pool([slow_mode, fast_mode]), slow_mode) == pytest.approx((0, 0), abs=1e-6)

    # Both regimes begin with the same ramp, which the thief knows better. But the thief's then turns back.
    ramp = np.arange(36.0).reshape(-1, 1, 1)
    rising, turning = window(ramp), window(np.minimum(ramp, 72 - 2 * ramp))
    owner = learn([rising] * 10, Pool(), replace(RECIPE, steps=3))
    owner = replace(owner, probes=(Probe(rising[:24], rising[24:]),))
    owner = replace(owner, errors=owner.errors | {"probes": probe_error(Pool([owner]), owner)})
    pool = Pool([owner, slow_mode])
    assert exported(pool, owner) == pytest.approx((0, 0), abs=1e-6)

    thief = learn([turning] * 10, pool, replace(RECIPE, steps=200))
    pool = pool.add(thief)
    assert choose(pool.trials([rising[:24]])).mode is thief
    average, own = exported(pool, owner)
    assert own > owner.errors["probes"]
    assert average == pytest.approx(own / 2)


def test_the_held_out_frames_come_later_and_are_not_trained_on():
    counting = np.arange(1000.0).reshape(-1, 1, 1)
    for runs in [window(counting)], [window(part) for part in np.split(counting, 10)]:
        training, held_out = (np.concatenate([run.values for run in part]).ravel() for part in split(runs))
        assert (training.tolist(), held_out.tolist()) == (list(range(800)), list(range(800, 1000)))


def test_particles_are_interchangeable_and_sensors_are_not():
    simulation = msgode.Simulation(systems=("S7",), runs=12, frames=60, repeat=False)
    particles = [window_of(tick) for _, tick in gather(msgode.simulate(simulation), None, 50).stretches]
    assert describe(particles, same_nodes=True).nodes is None
    sensors = [window(oscillators(1, 100, seed) * [[1], [1], [10]]) for seed in range(12)]
    assert describe(sensors, same_nodes=True).nodes == ("n0", "n1", "n2")
