from dataclasses import replace

import numpy as np
import pytest
import torch

from msgode.model import graph
from msgode.model.assembly import assemble
from msgode.model.backbone import Backbone, frozen_weights
from msgode.model.batch import against, ahead
from msgode.model.dataset import describe
from msgode.model.encoder import Posterior
from msgode.model.masks import pack, popup, unpack
from msgode.model.mode import Description, Parameters
from msgode.model.optimiser import Optimiser
from msgode.model.pool import Pool
from msgode.model.scaler import Scaler
from msgode.model.training import Recipe, train
from tests.systems import oscillators, window

EDGES = ((0, 1, "x"), (1, 0, "y"), (2, 1, "x"), (0, 1, "y"))


def untrained(features=2, seed=0, kinds="xy"):
    backbone, rng = Backbone(features, len(kinds)), np.random.default_rng(seed)
    data = Description(Scaler(np.zeros((1, features)), np.ones((1, features))), None, tuple(kinds), 0.1)
    dense = np.full(backbone.units, 0.4, "f"), rng.normal(size=backbone.units).astype("f"), np.zeros((1, 0), "f")
    return Parameters(backbone, data, rng.bytes(-(-backbone.strands * backbone.size // 8)), *dense)


def forecast(pasts, *members):
    return assemble(members or [untrained()], ("x", "y")).forecast(ahead(pasts, 7))


def test_the_frozen_weights_are_the_same_on_every_machine():
    assert Backbone(4).fingerprint == "b0bbf17489caadc5"
    with pytest.raises(ValueError, match="read-only"):
        frozen_weights(Backbone(4))[0] = 0


@pytest.mark.parametrize("keep", [None, 0.3])
def test_edge_popup_thresholds_scores_and_passes_their_gradient(keep):
    backbone = Backbone(2, strands=1)
    scores = torch.randn(backbone.size, generator=torch.Generator().manual_seed(0), requires_grad=True)
    mask = popup(scores, backbone, keep)
    (mask * 3).sum().backward()
    assert set(mask.tolist()) == {0, 1}
    assert mask.mean().item() == pytest.approx(keep or 0.5, abs=0.01)
    assert scores[:100][mask[:100] == 1].min() > scores[:100][mask[:100] == 0].max()
    assert (scores.grad == 3).all()


@pytest.mark.parametrize("keep", [None, 0.3])
@pytest.mark.parametrize("strands", [1, 2, 6])
def test_a_mask_is_one_bit_per_strand_and_gives_back_what_was_trained(strands, keep):
    backbone = Backbone(2, strands=strands)
    scores = torch.randn(backbone.size, generator=torch.Generator().manual_seed(0))
    sums = popup(scores, backbone, keep)
    mask = pack(sums, backbone)
    assert len(mask) == -(-strands * backbone.size // 8)
    assert torch.equal(unpack(mask, backbone), sums)
    assert len(sums.unique()) == 2**strands
    assert torch.equal(sums > 0, popup(scores, replace(backbone, strands=1), keep) > 0)


@pytest.mark.parametrize("kinds", [1, 2])
def test_a_particle_mode_takes_at_most_64_kb(kinds):
    run = window(np.random.default_rng(0).normal(size=(30, 5, 4)), EDGES[:kinds])
    parameters = train([run], describe([run], same_nodes=True), Recipe(12, 4, steps=1), "cpu")
    assert parameters.backbone.kinds == kinds
    assert parameters.size_bytes <= 64_000


def test_the_optimiser_solves_a_badly_conditioned_layer_that_adam_cannot():
    def final_error(shapes):
        noise = torch.Generator().manual_seed(0)
        turn = torch.linalg.qr(torch.randn(20, 20, generator=noise))[0]
        inputs = torch.randn(200, 20, generator=noise) * torch.logspace(0, -2, 20) @ turn
        wanted, learned = torch.randn(20, 5, generator=noise), torch.zeros(100)
        optimiser = Optimiser(learned, shapes)
        for step in range(200):
            gradient = inputs.T @ inputs @ (learned.view(20, 5) - wanted) / 1000
            learned -= optimiser.direction(gradient.flatten()) * 0.1 * (1 - step / 200)
        return (learned.view(20, 5) - wanted).square().mean()

    assert final_error([(20, 5)]) < 0.1 * final_error([])


def test_a_gradient_that_is_not_finite_moves_nothing():
    optimiser = Optimiser(torch.zeros(8), [(2, 3)])
    assert not optimiser.direction(torch.full((8,), torch.nan)).any()
    assert optimiser.direction(torch.ones(8)).isfinite().all()


def test_a_channel_that_never_moved_is_forecast_exactly():
    values = oscillators(1, 60)
    values[:, 0, 0], values[:, 1, 0] = 0, 7.3
    run = window(values)
    parameters = train([run], describe([run], same_nodes=True), Recipe(12, 4, steps=5), "cpu")
    assert (forecast([run], parameters)[0, 0, :, :2, 0] == [0, 7.3]).all()


def test_the_posterior_is_a_gaussian_with_the_right_divergence():
    mean, log_deviation = torch.full((1, 20_000, 1), 2.0), torch.full((1, 20_000, 1), -1.0)
    posterior = Posterior(torch.zeros(1, 20_000, 0), mean, log_deviation)
    sample = posterior.state(torch.randn(mean.shape, generator=torch.Generator().manual_seed(0)))
    assert (sample.mean().item(), sample.std().item()) == pytest.approx((2, np.exp(-1)), abs=0.01)
    normal = torch.distributions.Normal
    expected = torch.distributions.kl_divergence(normal(mean, log_deviation.exp()), normal(0, 1))[..., 0]
    assert torch.allclose(posterior.divergence(), expected)


@pytest.mark.parametrize(
    ("nodes", "features", "edges"), [(1, 1, None), (3, 7, ()), (20, 2, None), (40, 2, EDGES), (1000, 1, None)]
)
def test_any_shape_with_gaps_gets_a_finite_forecast_and_gradient(nodes, features, edges):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(30, nodes, features))
    values[1:][rng.random(values[1:].shape) < 0.4] = np.nan
    run = window(values, edges)
    parameters = train([run], describe([run], same_nodes=True), Recipe(12, 4, steps=2), "cpu")
    made = forecast([run], parameters)
    assert made.shape == (1, 1, 7, nodes, features)
    assert np.isfinite(made).all()
    assert (parameters.gains != 1).any()
    assert parameters.gains.size + parameters.biases.size + parameters.embedding.size <= parameters.backbone.size / 10


def test_dense_and_sparse_graphs_agree(monkeypatch):
    values = oscillators(2, 20, nodes=4)
    values[:, 3] = values[-3:, 1] = np.nan
    pasts = [window(values, (*EDGES, (3, 0, "x"))), window(oscillators(1, 20, nodes=4), ())]
    dense = forecast(pasts, untrained(), untrained(seed=1))
    monkeypatch.setattr(graph, "DENSE_NODES", 0)
    np.testing.assert_allclose(forecast(pasts, untrained(), untrained(seed=1)), dense, atol=1e-4)


def test_a_batch_of_masks_and_windows_gives_what_each_gives_alone():
    pasts, members = (
        [window(oscillators(1, 20), EDGES), window(oscillators(2, 5), ())],
        [untrained(), untrained(seed=1)],
    )
    alone = [[forecast([past], member)[0, 0] for past in pasts] for member in members]
    np.testing.assert_allclose(forecast(pasts, *members), alone, atol=1e-4)
    assert np.abs(alone[0][0] - alone[1][0]).max() > 0.01


@pytest.mark.parametrize("edges", [EDGES, EDGES[:1], ((0, 1, "z"), (2, 0, "y")), (), None])
def test_modes_that_know_other_kinds_of_edge_share_a_pass_and_give_what_each_gives_alone(slow_mode, edges):
    members = [untrained(seed=seed, kinds=kinds) for seed, kinds in enumerate(["xy", "yx", "y", "zxy"])]
    modes = [replace(slow_mode, id=str(at), parameters=member) for at, member in enumerate(members)]
    batch = ahead([window(oscillators(1, 20), edges)], 7)
    alone = [assemble([member], member.data.kinds).forecast(batch)[0] for member in members]
    np.testing.assert_allclose(Pool(modes).run(modes, batch), alone, atol=1e-4)


def test_influence_follows_the_direction_and_kind_of_edges():
    values = oscillators(1, 20)
    moved = values + np.array([0, 0, 1])[:, None]
    before, after = forecast([window(values, ((2, 1, "x"),)), window(moved, ((2, 1, "x"),))])[0]
    assert np.abs(after - before)[:, 0].max() < 1e-5 < np.abs(after - before)[:, 1].max()
    before, after = forecast([window(values, ((1, 2, "x"),)), window(moved, ((1, 2, "x"),))])[0]
    assert np.abs(after - before)[:, :2].max() < 1e-5
    assert np.abs(forecast([window(values, ((1, 2, "y"),))])[0, 0] - before).max() > 1e-3


def test_interchangeable_nodes_can_be_reordered():
    values = oscillators(1, 20)
    plain, reversed_ = forecast([window(values), window(values[:, ::-1])])[0]
    np.testing.assert_allclose(reversed_[:, ::-1], plain, atol=1e-4)


def test_real_times_count_and_epoch_times_lose_nothing():
    past = window(oscillators(1, 20))
    jitter = np.random.default_rng(0).uniform(-0.04, 0.04, past.times.shape)
    plain, epoch, uneven = forecast(
        [past, replace(past, times=past.times + 1.7e9), replace(past, times=past.times + jitter)]
    )[0]
    np.testing.assert_allclose(epoch, plain, atol=1e-4)
    assert np.abs(uneven - plain).max() > 1e-3
    batch, _ = against([past[:10]], [replace(past[10:12], times=past.times[10:12] + 0.03)])
    assert batch.leads[0, 0] == pytest.approx([0.13, 0.23])
