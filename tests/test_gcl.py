"""GCL as a classifier, and as the shortlist of a large pool."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks import digits
from msgode.daemon import selection
from msgode.daemon.decision import LEAVE
from msgode.model.gcl import GraphPenalty, Memory, draw_graph
from msgode.model.pool import Pool
from msgode.model.shortlist import LARGE_POOL, LENGTH, Shortlist
from msgode.model.summary import summarise
from tests.systems import observations, oscillators, play, there_and_back, window


def test_graphs_are_random_normalised_and_without_loops():
    noise = torch.Generator().manual_seed(0)
    one, other = (draw_graph(torch.zeros(5, 5), 1, noise, loops=False) for _ in range(2))
    assert one.sum(1).tolist() == pytest.approx([1] * 5)
    assert not one.diagonal().any()
    assert not torch.equal(one, other)


def test_only_the_edges_between_slots_that_got_worse_are_held():
    penalty = GraphPenalty(5)
    assert penalty(torch.ones(5, 5), torch.ones(5)) == 0
    logits = torch.full((5, 5), -1.0, requires_grad=True)
    penalty(logits, torch.tensor([2, 2, 0.5, 0.5, 0.5])).backward()
    assert logits.grad.nonzero().tolist() == (penalty.edges == 1).nonzero().tolist() == [[0, 1], [1, 0]]
    assert logits.grad[0, 1] < 0


def test_reserved_slots_keep_a_rare_class_that_a_plain_reservoir_loses():
    plain, reserved = (Memory(4, np.random.default_rng(0), reserved=flag) for flag in (False, True))
    for memory in plain, reserved:
        memory.offer(torch.zeros(5004, 1), torch.tensor([0] * 4 + [1] * 5000))
    assert (plain.labels, reserved.labels) == ([1] * 4, [0] * 4 + [1] * 4)


def test_on_split_digits_memory_beats_fine_tuning_and_gcl_forgets_less_than_replay():
    tuned, replay, gcl = (
        np.mean([list(digits.trial(method, seed).values()) for seed in range(3)], 0)
        for method in ("fine-tune", "replay", "gcl-5")
    )
    assert min(replay[0], gcl[0]) > tuned[0] + 30
    assert gcl[1] < replay[1]


@pytest.fixture(scope="module")
def strangers(slow_mode):
    """Modes that remember other speeds. They are at home nowhere, so no trial picks them."""
    calibration = replace(slow_mode.calibration, log_error=slow_mode.calibration.log_error - 20)
    return [
        replace(slow_mode, id=f"m-{at}", calibration=calibration, summaries=summaries_at(speed))
        for at, speed in enumerate(np.geomspace(0.3, 12, LARGE_POOL + 3))
    ]


def summaries_at(speed):
    return np.stack([summarise(window(oscillators(speed, 24, seed))) for seed in range(24)])


def test_a_shortlist_learns_later_modes_keeps_the_earlier_and_never_changes(strangers):
    assert Shortlist.of(Pool(strangers[: LARGE_POOL - 1]), None, 0) is None
    first = shortlist = Shortlist.of(Pool(strangers[:LARGE_POOL]), None, 0)
    for count in range(LARGE_POOL + 1, len(strangers) + 1):
        shortlist = Shortlist.of(Pool(strangers[:count]), pickle.loads(pickle.dumps(shortlist)), 0)
    windows = [window(oscillators(speed, 24, seed=99)) for speed in np.geomspace(0.3, 12, len(strangers))]
    picks = [shortlist.pick(own, strangers) for own in windows]
    assert all(LENGTH <= len(few) <= 2 * LENGTH for few in picks)
    ranks = [shortlist.rankings(own, strangers)[0].index(m.id) for m, own in zip(strangers, windows, strict=True)]
    assert np.mean(np.array(ranks) < LENGTH) >= 0.95
    assert set(strangers[LARGE_POOL:]) < set(first.pick(windows[0], strangers))


def test_a_wrong_shortlist_costs_time_and_never_the_answer(strangers, slow_mode, fast_mode, monkeypatch):
    def story(modes):
        events = play(observations(there_and_back(300)), modes, "training.enabled=false")[2]
        return [(event.event, event.mode) for event in events]

    picks = []

    def wrong(_, window, fitting, present):
        picks.append(present)
        return tuple(mode for mode in fitting if mode in strangers[:3] or mode.id == present)

    monkeypatch.setattr(selection.Shortlist, "pick", wrong)
    monkeypatch.setattr(selection, "FEW", 0)
    assert story([*strangers, slow_mode, fast_mode]) == story([slow_mode, fast_mode])
    assert fast_mode.id in picks
    assert slow_mode.id in picks


def test_a_mode_that_moves_otherwise_is_not_run_and_loses_what_it_would_have(slow_mode, fast_mode):
    pool = Pool([slow_mode, fast_mode])
    for seed in range(10):
        past = window(oscillators(3, 24, seed))
        field, whole = selection.Field(past, pool, None), selection.costs(pool.trials([past])[0])
        assert field.modes == (fast_mode,)
        assert LEAVE <= field.ruled_out[slow_mode.id] <= whole[slow_mode.id]
        assert selection.costs(pool.trials([past], [field.modes])[0]) == pytest.approx(
            {fast_mode.id: whole[fast_mode.id]}, abs=0.01
        )
    assert selection.Field(past, pool, slow_mode.id).modes == (slow_mode, fast_mode)
