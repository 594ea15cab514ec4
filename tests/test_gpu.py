"""What a GPU needs of a training step. Most of that can be shown without one."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import msgode
from msgode.daemon import offline, replay
from msgode.model import training
from msgode.model.assembly import assemble
from msgode.model.backbone import Backbone
from msgode.model.batch import ahead
from msgode.model.dataset import Crops, describe
from msgode.model.learning import learn
from msgode.model.pool import Pool
from msgode.model.recorded import Recorded, tensors_of
from msgode.model.trainee import Trainee
from msgode.model.training import Examples, gradient
from tests.systems import QUICK, RECIPE, observations, oscillators, play, window

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
RING = tuple((node, (node + 1) % 15, "") for node in range(15))
graphs = pytest.mark.parametrize(
    ("nodes", "edges"), [(3, None), (15, RING), (30, None)], ids=["dense", "sparse", "mean"]
)


def lesson(nodes, edges, device="cpu"):
    """A trainee, and four different batches of one shape."""
    run, rng = window(oscillators(1, 200, nodes=nodes), edges), np.random.default_rng(0)
    trainee = Trainee(Backbone(2), describe([run], same_nodes=True), None, rng, device)
    probes = Crops([run], 30).spaced(20, 8)
    return trainee, [Examples.of(probes[at:16:4], trainee.translator, trainee.backbone, rng) for at in range(4)]


@graphs
def test_a_step_reads_nothing_back_and_keeps_to_its_device(nodes, edges):
    trainee, [examples, *_] = lesson(nodes, edges, "meta")
    assert gradient(trainee, examples.map(lambda tensor: tensor.to("meta"))).shape == trainee.learned.shape


@graphs
def test_a_recorded_step_is_right_for_other_data_and_later_weights(nodes, edges):
    trainee, [first, second, *_] = lesson(nodes, edges)

    def step(*tensors):
        given = iter(tensors)
        return gradient(trainee, first.map(lambda _: next(given)))

    before = step(*tensors_of(first))
    recorded = make_fx(step)(*tensors_of(first))
    trainee.move(before.sign() * 0.1)
    torch.testing.assert_close(recorded(*tensors_of(second)), gradient(trainee, second))
    assert not torch.allclose(recorded(*tensors_of(second)), before, atol=1e-3)


def test_a_gpu_without_memory_costs_a_command_only_a_retry(monkeypatch, caplog):
    def trainee(*arguments):
        if arguments[-1] == "cuda":
            raise torch.OutOfMemoryError("CUDA out of memory")
        return Trainee(*arguments)

    monkeypatch.setattr(training, "Trainee", trainee)
    for module in offline, replay:
        monkeypatch.setattr(module, "pick_device", lambda _: "cuda")
    records, learned = observations(oscillators(1, 600)), []
    with caplog.at_level(logging.ERROR):
        play(records, learned=learned)
        learned.append(msgode.learn(records, "slow", settings=msgode.load_settings(None, QUICK)))
    assert [mode.device for mode in learned] == ["cpu", "cpu"]
    assert caplog.text.count("CUDA out of memory") == 2


@needs_cuda
@graphs
def test_a_cuda_graph_gives_the_cpu_s_gradients(nodes, edges):
    (on_cpu, batches), (on_gpu, _) = lesson(nodes, edges), lesson(nodes, edges, "cuda")
    recorded = Recorded(partial(gradient, on_gpu), on_gpu.learned.device)
    for examples in batches:
        wanted = gradient(on_cpu, examples)
        torch.testing.assert_close(recorded(examples).cpu(), wanted, rtol=1e-2, atol=1e-3 * float(wanted.abs().max()))


@needs_cuda
def test_a_mode_trained_on_a_gpu_forecasts_the_same_on_a_cpu(slow_mode):
    mode = learn([window(oscillators(1, 600))], Pool(), replace(RECIPE, seed=1), "cuda")
    batch, kinds = ahead([window(oscillators(1, 30, seed=5))], 10), mode.parameters.data.kinds
    on_cpu, on_gpu = (assemble([mode.parameters], kinds, device=device).forecast(batch) for device in ("cpu", "cuda"))
    assert (np.abs(on_gpu - on_cpu) / mode.scaler.scale).max() < 1e-3
    assert mode.errors["network"] < 2 * slow_mode.errors["network"]
