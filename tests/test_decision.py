"""The state machine and its detectors, on made-up costs. No network is involved."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msgode.daemon.decision import THOROUGH, Decision, Move, Phase
from msgode.daemon.drift import Detector


def settled(mode="a"):
    decision = Decision(context=30)
    decision.enter(mode, 1000)
    return decision


def play(decision, trials, **costs):
    """The moves, with the number of the trial that brought each."""
    moves = []
    for number in range(1, trials + 1):
        decision.advance(10)
        if move := decision.weigh(costs):
            moves.append((number, move.mode, move.drifted))
    return moves


@pytest.mark.parametrize("shift", [4, -4])
def test_the_detector_finds_a_rise_or_a_fall_and_when_it_began(shift):
    detector = Detector(7, falls=True)
    assert not any(detector.update(value, 10) for value in np.random.default_rng(0).normal(size=10_000))
    ages = [detector.update(shift, 10) for _ in range(5)]
    assert next(filter(None, ages)) == 10 * (1 + [bool(age) for age in ages].index(True))


def test_a_spike_or_a_non_finite_error_neither_alarms_nor_blinds_it():
    detector = Detector(7, falls=True)
    assert not any(detector.update(value, 10) for value in [np.nan, np.inf, 0, 0, -np.inf, 0, 0, 1e300, *[0] * 9])
    assert any(detector.update(5, 10) for _ in range(3))


def test_a_search_ends_with_the_cheapest_mode_only_if_it_is_at_home():
    assert play(Decision(30), 20, a=2.5, b=1) == [(2, "b", False)]
    assert play(Decision(30), 20, a=9, b=4) == []


def test_a_mode_that_a_search_has_long_refused_needs_more_than_a_few_good_windows():
    decision = Decision(30)
    assert play(decision, 40, a=6) + play(decision, 5, a=1) == []
    assert [mode for _, mode, _ in play(decision, 10, a=1)] == ["a"]


def test_a_false_alarm_gives_no_move():
    decision = settled()
    assert decision.watch(6, 0, 10) is None
    assert (decision.phase, decision.age, decision.wants_trial()) == (Phase.DOUBTING, 10, False)
    assert play(decision, 2, a=1, b=9) == []
    assert (decision.phase, decision.mode) == (Phase.SETTLED, "a")


def test_a_change_to_a_known_regime_is_one_move_that_knows_its_start():
    decision = settled()
    decision.watch(6, 0, 10)
    decision.advance(10)
    assert decision.wants_trial()
    assert decision.weigh({"a": 40, "b": 1}) is None
    decision.advance(10)
    assert decision.weigh({"a": 40, "b": 1}) == Move("b", True, 30)
    assert play(decision, 50, a=40, b=1) == []


def test_a_change_to_an_unknown_regime_is_one_move_to_no_mode():
    decision = settled()
    assert play(decision, 50, a=40, b=30) == [(3, None, True)]
    assert decision.phase is Phase.SEARCHING


def test_a_rival_that_is_a_little_better_never_takes_over_and_a_clearly_better_one_does():
    assert play(settled(), 500, a=1.8, b=1) == []
    assert play(settled(), 500, a=4, b=1) == [(16, "b", True)]


def test_one_odd_run_does_not_end_a_mode():
    decision = settled()
    assert play(decision, 10, a=9, b=20) + play(decision, 10, a=1, b=20) == []
    assert decision.phase is Phase.SETTLED


def test_without_a_mode_a_change_of_motion_is_a_drift():
    decision = Decision(30)
    assert not any(decision.watch(math.nan, 0.5, 10) for _ in range(100))
    assert [move for _ in range(3) if (move := decision.watch(math.nan, 8, 10))] == [Move(None, True, 40)]


def test_a_change_near_the_start_of_a_run_came_with_it():
    decision = settled()
    decision.watch(6, 0, 10, run_frames=30)
    assert decision.age == 30


def test_a_shortlist_is_enough_only_while_nothing_is_open():
    decision = settled()
    assert decision.wants_all({"a": 9, "b": 20})
    assert decision.wants_all({"a": 3, "b": 1})
    wanted = [decision.wants_all({"a": 1, "b": 9}) | bool(play(decision, 1, a=1, b=9)) for _ in range(2 * THOROUGH)]
    assert sum(wanted) == 2


@given(st.lists(st.dictionaries(st.sampled_from("abc"), st.floats(0, 1e6)), max_size=30), st.sampled_from(["a", None]))
def test_one_trial_is_never_decisive_and_a_move_always_goes_somewhere_else(trials, mode):
    decision = settled(mode)
    for number, costs in enumerate(trials):
        before = decision.mode
        if move := decision.weigh(costs):
            assert number > 0
            assert decision.mode == move.mode != before
            assert move.drifted == (before is not None)
        assert (decision.mode is None) == (decision.phase is Phase.SEARCHING)
