import numpy as np
import pytest

from msgode.daemon.decision import Decision, Phase
from msgode.daemon.drift import Detector
from msgode.model.pool import Trial


@pytest.fixture
def weigh(slow_mode, fast_mode):
    def weigh(decision, errors, excess):
        trial = Trial((slow_mode, fast_mode), np.array(errors), np.array(excess), 1.0, np.zeros(2))
        return [(change.kind, change.mode) for _ in range(3) for change in decision.weigh(trial)]

    return weigh


@pytest.fixture
def doubting(slow_mode):
    decision = Decision(context=30)
    decision.enter(slow_mode)
    assert decision.watch_error(np.full(30, 3.0))
    assert decision.phase is Phase.DOUBTING
    return decision


@pytest.mark.parametrize("shift", [5, -5])
def test_the_detector_finds_a_rise_or_a_fall_and_when_it_began(shift):
    detector, rng = Detector(usual=0), np.random.default_rng(0)
    assert detector.update(rng.normal(size=10_000)) is None
    assert detector.update(rng.normal(size=25) + shift) == pytest.approx(25, abs=3)


def test_a_spike_or_a_non_finite_error_neither_alarms_nor_blinds_it():
    detector = Detector(usual=0)
    assert detector.update([np.nan, np.inf, 0, -np.inf, 1e300, *[0] * 50]) is None
    assert detector.update([5] * 20) is not None


def test_a_search_ends_with_the_best_mode_only_if_it_has_its_usual_error(weigh, fast_mode):
    assert weigh(Decision(30), [0.5, 0.1], [3, 0.1]) == [("switched", fast_mode.id)]
    assert weigh(Decision(30), [0.5, 0.1], [3, 3]) == []
    assert weigh(Decision(30), [0.5, 0.1], [3, -3]) == []


def test_a_false_alarm_gives_no_event(weigh, doubting, slow_mode):
    assert weigh(doubting, [0.11, 0.1], [0.2, 0]) == []
    assert (doubting.phase, doubting.mode) == (Phase.SETTLED, slow_mode)


def test_a_change_to_a_known_regime_gives_one_drift_and_one_switch(weigh, doubting, fast_mode):
    assert weigh(doubting, [2, 0.1], [4, 0]) == [("drift", None), ("switched", fast_mode.id)]


def test_a_change_to_an_unknown_regime_gives_one_drift_and_no_mode(weigh, doubting):
    assert weigh(doubting, [2, 3], [4, 4]) + weigh(doubting, [2, 3], [4, 4]) == [("drift", None)]
    assert (doubting.phase, doubting.mode) == (Phase.SEARCHING, None)


def test_a_mode_that_still_helps_is_given_time(weigh, doubting):
    assert weigh(doubting, [0.2, 3], [2, 4]) == []
    doubting.advance(300)
    assert weigh(doubting, [0.2, 3], [2, 4]) == [("drift", None)]


def test_a_change_of_motion_is_suspected_even_while_a_mode_s_error_stays_level(slow_mode):
    decision = Decision(context=30)
    decision.enter(slow_mode)
    assert not any(decision.watch_motion(0.3, 10, restarts=False) for _ in range(50))
    assert any(decision.watch_motion(3.0, 10, restarts=False) for _ in range(3))
    assert (decision.mode, decision.phase) == (slow_mode, Phase.DOUBTING)
