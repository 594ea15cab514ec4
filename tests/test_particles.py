import numpy as np
import pytest

import msgode
from msgode.streams.particles import SYSTEMS, System, integrate, trajectories


def test_two_masses_on_a_spring_follow_the_closed_form():
    start = np.array([[[1.0, 0, 0, 0], [-1.0, 0, 0, 0]]])
    states = integrate(System("spring", 10, 0.5), np.array([[[0, 1], [1, 0]]]), start, 40)
    assert states[0, :, 0, 0] == pytest.approx(np.cos(np.arange(40) * 0.1), abs=1e-5)


@pytest.mark.parametrize(("link", "repelled"), [(1, True), (-1, False)])
def test_like_charges_repel_and_unlike_ones_attract(link, repelled):
    start = np.array([[[1.0, 0, 0, 0], [-1.0, 0, 0, 0]]])
    states = integrate(System("charge", 10, 1), np.array([[[0, link], [link, 0]]]), start, 2)
    assert states[0, 1, 0, 2] == pytest.approx(0.025 if repelled else -0.025, rel=0.01)


def test_two_opposite_charges_keep_a_circular_orbit():
    speed, angles = 0.5, np.arange(60) * 0.1 * 0.5
    start = np.array([[[1.0, 0, 0, speed], [-1.0, 0, 0, -speed]]])
    states = integrate(System("charge", 10, 1), np.array([[[0, -1], [-1, 0]]]), start, 60)
    assert states[0, :, 0, :2] == pytest.approx(np.column_stack([np.cos(angles), np.sin(angles)]), abs=1e-5)


@pytest.mark.parametrize("name", SYSTEMS)
def test_every_system_keeps_its_energy_and_stays_in_the_box(name):
    system = SYSTEMS[name]
    made = trajectories(system, 9, 1, 5, np.random.default_rng(0))
    # Forces are clipped, so charges that meet do not keep their energy. Here they all repel.
    links = np.abs(made.links)
    states = integrate(system, links, made.states[:, 0], 15)
    position, velocity = states[..., :2], states[..., 2:]
    apart = np.linalg.norm(position[:, :, :, None] - position[:, :, None], axis=-1) + np.eye(5)
    pairs = apart**2 / 2 if system.force == "spring" else 1 / apart
    energy = ((velocity**2).sum((2, 3)) + system.strength * (pairs * links[:, None]).sum((2, 3))) / 2
    assert np.median(np.abs(energy / energy[:, :1] - 1).max(1)) < 0.01
    assert np.abs(position).max() <= system.box + 1e-12
    assert np.linalg.norm(velocity[:, 0], axis=-1) == pytest.approx(0.5)


def test_the_simulator_is_repeatable_and_gives_each_run_its_graph():
    simulation = msgode.Simulation(systems=("C2",), runs=2, frames=5, streams=2, observed=0.5, repeat=False)
    made = list(msgode.simulate(simulation))
    assert made == list(msgode.simulate(simulation))
    assert len(made) == 20
    assert [len(observation.edges) for observation in made if observation.edges is not None] == [20] * 4
    assert 0 < sum(len(observation.nodes) for observation in made) < 100
