import numpy as np
import pytest

from msgode.model.forecaster import Forecaster
from tests.systems import oscillators

HORIZON = 10


def run(values, truth=None, network=None, mode=None):
    """Misses and margins [forecasts, H, N, F], with the last value's misses."""
    truth = values if truth is None else truth
    forecaster, rows = Forecaster(*values.shape[1:], HORIZON), []
    for seen in range(10, len(values) - HORIZON, 10):
        forecaster.observe(values[seen - 10 : seen])
        future = truth[seen : seen + HORIZON]
        mean, margin = forecaster.forecast(values[max(seen - 30, 0) : seen], mode, network and network(future))
        rows.append((mean - future, margin, truth[seen - 1] - future))
    return map(np.array, zip(*rows, strict=True))


def mse(misses):
    return (misses**2).mean()


@pytest.mark.parametrize("nodes", [3, 40])
def test_the_fallback_soon_beats_the_last_value_and_its_intervals_hold(nodes):
    misses, margins, lazy = run(oscillators(2, 1500, nodes=nodes))
    assert mse(misses[10:]) < 0.03 * mse(lazy[10:])
    assert 0.87 < (np.abs(misses) <= margins).mean() < 0.94


def test_it_is_no_worse_than_the_last_value_on_a_random_walk():
    misses, _, lazy = run(np.random.default_rng(0).normal(size=(3000, 3, 1)).cumsum(0))
    assert mse(misses) < 1.05 * mse(lazy)


def test_units_and_offsets_do_not_matter_and_a_constant_stays_constant():
    values = oscillators(2, 600)
    values[:, 2, 1] = 0.3
    scale = np.array([[1e-9], [1], [1e12]])
    plain, margins, _ = run(values)
    moved, _, _ = run((values + 1e6) * scale)
    assert mse(moved / scale) == pytest.approx(mse(plain), rel=0.02)
    assert (plain[..., 2, 1] == 0).all()
    assert margins[..., 2, 1].max() < 1e-12


def test_gaps_are_bridged():
    truth = oscillators(1, 1500)
    misses, _, lazy = run(np.where(np.random.default_rng(0).random(truth.shape) < 0.3, np.nan, truth), truth)
    assert mse(misses[20:]) < 0.1 * mse(lazy[20:])


@pytest.mark.parametrize("frame", [5, 305])
def test_one_wild_reading_is_soon_forgotten(frame):
    truth = oscillators(2, 2500)
    spiked = truth.copy()
    spiked[frame, 0, 0] = 1e25
    (clean, clean_margins, _), (misses, margins, _) = run(truth), run(spiked, truth)
    assert mse(misses[150:]) < 2 * mse(clean[150:])
    assert margins[150:].mean() < 2 * clean_margins[150:].mean()


def test_the_blend_follows_a_good_network_and_ignores_a_bad_one(slow_mode):
    values = oscillators(2, 800)
    linear, good, bad = (
        mse(next(run(values, network=network, mode=network and slow_mode))[5:])
        for network in (None, lambda future: future + 0.001, lambda future: future + 50)
    )
    assert good < 0.01 * linear
    assert bad < 1.05 * linear


def test_intervals_hold_soon_after_the_noise_grows_or_shrinks():
    loudness = np.tile(np.repeat([1, 20], 400), 4)
    misses, margins, _ = run(np.random.default_rng(0).normal(size=(3200, 5, 2)) * loudness[:, None, None])
    hits, widths = (np.abs(misses) <= margins).mean((1, 2, 3)), margins.mean((1, 2, 3))
    assert np.mean([hits[at : at + 5] for at in range(40, 300, 80)]) > 0.85
    assert np.mean([widths[at + 10] for at in range(80, 300, 80)]) < 0.25 * np.mean(widths[70:78])


def test_a_regime_s_partner_is_taken_up_again_and_needs_room():
    def last_visit(room):
        forecaster, errors = Forecaster(3, 2, HORIZON), []
        for visit, speed in enumerate((1, 3, 5, 1)):
            values = oscillators(speed, 900 if visit < 3 else 200, visit, nodes=3)
            values += np.random.default_rng(visit).normal(0, 0.3, values.shape)
            forecaster.restart()
            forecaster.enter(str(speed))
            for seen in range(10, len(values) - HORIZON, 10):
                forecaster.observe(values[seen - 10 : seen], room)
                errors.append(mse(forecaster.forecast(values[:seen], None, None)[0] - values[seen : seen + HORIZON]))
        return np.mean(errors[-15:])

    assert last_visit(10**8) < 0.9 * last_visit(0)
