"""The compiled loops and the shortcuts, each against the plain way to the same numbers."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchdiffeq import odeint

from msgode.daemon.forecasts import _bands
from msgode.model.batch import SAMPLES, ahead
from msgode.model.generator import integrate
from msgode.model.ridge import Prior, Ridge
from tests.systems import STEP, oscillators, window

seeds = st.integers(0, 2**32)


@pytest.mark.parametrize("method", ["euler", "rk4"])
def test_the_solver_s_steps_are_those_of_odeint(method):
    turn, state = torch.tensor([[0.0, 0.3], [-0.3, -0.1]]), torch.tensor([[1.0, 2.0], [0.5, -1.0]])

    def field(_, now, **__):
        return (now @ turn).tanh()

    wanted = odeint(field, state, torch.arange(7.0), method=method)
    torch.testing.assert_close(torch.stack(integrate(field, state, 6, method)), wanted)


@pytest.mark.parametrize("penalty", [0.1, 100])
@pytest.mark.parametrize("pieces", [1, 20])
def test_a_ridge_fed_in_pieces_is_the_direct_solution(penalty, pieces):
    lags, horizon, frames = 4, 3, oscillators(2, 2006, nodes=2).reshape(-1, 4) * [1, 50, 0.01, 1] + [0, 7, 3, 0]
    ridge, size = Ridge(1, 4, lags, horizon, Prior(penalty, half_life=np.inf)), 2000 // pieces
    for start in range(0, 2000, size):
        ridge.add(frames[start : start + size + lags + horizon - 1], patience=1)
    ridge.forecast(frames[-lags:], np.zeros(4), made := np.empty((horizon, 4)))

    examples = np.array([frames[at : at + lags + horizon].ravel() for at in range(2000)])
    mean, unit = examples.mean(0), examples.std(0)
    inputs, outputs = np.split((examples - mean) / unit, [4 * lags], 1)
    weights = np.linalg.solve(inputs.T @ inputs + penalty * np.eye(4 * lags), inputs.T @ outputs)
    wanted = (frames[-lags:].ravel() - mean[: 4 * lags]) / unit[: 4 * lags] @ weights
    np.testing.assert_allclose((made.ravel() - mean[4 * lags :]) / unit[4 * lags :], wanted, atol=1e-3)


@given(seeds, st.integers(1, 20), st.floats(0, 0.9))
def test_a_batch_holds_each_channel_s_newest_samples_and_their_ages(seed, frames, missing):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random((frames, 3, 2)) < missing, np.nan, rng.normal(size=(frames, 3, 2)))
    batch = ahead([window(values)], 2)
    for node, feature in np.ndindex(3, 2):
        seen = np.flatnonzero(~np.isnan(values[:, node, feature]))[::-1][:SAMPLES]
        own, ages = batch.values[0, node, :, feature], batch.ages[0, node, :, feature]
        assert own[: len(seen)].tolist() == values[seen, node, feature].tolist()
        assert ages[: len(seen)] == pytest.approx((frames - 1 - seen) * STEP)
        assert np.isnan([own[len(seen) :], ages[len(seen) :]]).all()


@given(seeds, st.integers(-30, 30), st.integers(-25, 25))
def test_rounding_is_far_below_a_channel_s_margin_whatever_the_units(seed, level, width):
    rng = np.random.default_rng(seed)
    mean, margin = rng.normal(size=(5, 2, 3)) * 10.0**level, rng.uniform(1, 30, (5, 2, 3)) * 10.0**width
    bands, whole = _bands(mean, margin, mean)
    exact = np.stack([mean, mean - margin, mean + margin]).transpose(2, 0, 1, 3)
    assert whole
    assert (np.abs(bands - exact) <= 1e-5 * margin.min(0)[:, None, None] + 1e-15 * np.abs(exact)).all()
    assert (bands[:, 1] <= bands[:, 0]).all()
    assert (bands[:, 0] <= bands[:, 2]).all()


def test_rounding_shortens_a_forecast_and_leaves_a_certain_one_alone():
    mean = np.full((1, 1, 2), np.pi)
    bands, _ = _bands(mean, np.array([[[0.25, 0]]]), mean)
    assert bands[0, :, 0].T.tolist() == [[3.141593, 2.891593, 3.391593], [np.pi] * 3]


def test_a_kernel_needs_no_place_to_be_kept():
    source = "from msgode.model.kernel import kernel\n@kernel\ndef twice(x: float) -> float: return 2 * x\n"
    assert subprocess.check_output([sys.executable, "-c", source + "print(twice(4))"]) == b"8.0\n"
