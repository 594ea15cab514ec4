import numpy as np
import pytest

import msgode
from msgode.streams.cells import CELLS, CYTOPLASM, NUCLEUS, kinetics
from msgode.streams.systems import open_system

# What BioNetGen 2.9.3 gives for the two published models.
EGFR = {
    1: [597.093, 3.27820, 0.226395, 0.335838, 57.9964, 0.00521397],
    5: [582.616, 23.4312, 2.52770, 10.3206, 57.7085, 3.82522],
    20: [582.110, 36.5481, 5.59487, 22.3411, 55.9168, 77.3295],
    60: [582.091, 37.0445, 7.13961, 7.05843, 54.3826, 140.585],
}
RAN = {
    0.1: [0.417974, 0.00778090, 0.000618730, 0.00739365, 1.67858e-7],
    0.5: [0.335635, 0.0282223, 0.0157718, 0.0214159, 6.60929e-7],
    2: [0.258899, 0.0472725, 0.0350593, 0.0121577, 1.09038e-6],
    10: [0.233431, 0.0535950, 0.0401945, 0.000863796, 1.03524e-6],
}


def totals(states, species, *counts):
    return states @ np.array([[count(name) for count in counts] for name in species], float)


def receptors(name, site=0, states="ypg"):
    return sum(receptor[site] in states for receptor in name.split("_")[1:])


@pytest.mark.parametrize(("name", "sizes"), [("EGFR", (106, 685, 1411)), ("Ran", (36, 90, 158))])
def test_the_rules_give_the_published_network(name, sizes):
    network = kinetics(name)
    assert (len(network.species), len(list(CELLS[name].rules(float))), len(network.links)) == sizes


def test_egfr_follows_the_published_model():
    network = kinetics("EGFR")
    states = network.integrate({"R_yy": 100, "EGF": 680, "Grb2": 58, "ShcU": 150}, np.array([0.0, *EGFR]))
    counts = (
        "EGF".__eq__,
        lambda name: 2 * name.startswith("D"),
        lambda name: receptors(name, 0, "pg"),
        lambda name: receptors(name, 1, "pus"),
        "Grb2".__eq__,
        "ShcP".__eq__,
    )
    np.testing.assert_allclose(totals(states[1:], network.species, *counts), [*EGFR.values()], rtol=1e-5)


def test_ran_follows_the_published_model():
    network = kinetics("Ran")
    states = network.integrate({"nRanCargo_yyy": 0.4493166, "nRCC1": 0.4493166}, np.array([0.0, *RAN]))
    counts = (
        lambda name: name[0] == "n" and "Cargo" in name,
        lambda name: name[0] == "c" and "Cargo" in name,
        lambda name: name[0] == "c" and name.endswith("ppp"),
        lambda name: name.startswith("cRanCargo"),
        "nRanRCC1".__eq__,
    )
    np.testing.assert_allclose(totals(states[1:], network.species, *counts), [*RAN.values()], rtol=1e-5)


@pytest.mark.parametrize("name", CELLS)
def test_no_molecule_is_made_or_lost(name):
    system = open_system(name, 40)
    counts = [
        lambda species, part=part: (part in species) * (NUCLEUS if species[0] == "n" else CYTOPLASM)
        for part in ("Ran", "Cargo", "RCC1")
    ]
    if name.startswith("EGFR"):
        counts = [
            receptors,
            lambda species: species.startswith(("EGF", "RL")) + 2 * species.startswith("D"),
            lambda species: (species == "Grb2") + receptors(species, 0, "g"),
            lambda species: species.startswith("Shc") + receptors(species, 1, "us"),
        ]
    amounts = totals(system.runs(2, np.random.default_rng(0)).states[..., 0], system.nodes, *counts)
    assert amounts / amounts[:, :1] == pytest.approx(1, abs=1e-7)
    assert (amounts[0] != amounts[1]).all()


def test_a_numbered_system_has_its_own_rates_whatever_the_seed():
    def ending(name):
        return kinetics(name).integrate({"nRanCargo_yyy": 1}, np.array([0.0, 1]))[1].tolist()

    assert ending("Ran1") == ending("Ran1") != ending("Ran2") != ending("Ran")


def test_cells_and_particles_live_in_one_pool(tmp_path):
    def simulated(*systems, runs, seed):
        return msgode.simulate(msgode.Simulation(systems=systems, runs=runs, frames=30, repeat=False, seed=seed))

    systems, store = ("S7", "Ran1", "EGFR1"), msgode.Store(tmp_path)
    settings = msgode.load_settings(None, ["window.context=30", "window.horizon=8", "training.steps=60"])
    for name in systems:
        store.save(msgode.learn(simulated(name, runs=10, seed=0), name, modes=store.load(), settings=settings))
    forecasts = msgode.predict(simulated(*systems, runs=2, seed=1), store.load(), settings=settings)
    served = [(made.stream, made.mode_name, len(made.nodes)) for made in forecasts]
    assert served == [("sim-0", "S7", 5)] * 2 + [("ran-0", "Ran1", 36)] * 2 + [("egfr-0", "EGFR1", 106)] * 2
