"""The quick cases of `benchmarks.faults`. Each raises unless the checker finds the promise kept."""

import pytest

from benchmarks.faults import checker
from benchmarks.faults.checker import Made, Place, Seen, Sent
from benchmarks.faults.group import one_three_one
from benchmarks.faults.run import CASES

QUICK = "bad-records kills-at-each-step failing-sends bad-values bad-times bad-modes cold-starts twins training-apart"


@pytest.mark.parametrize("case", QUICK.split())
def test_the_promise_holds(broker, tmp_path, case):
    assert CASES[case](broker, tmp_path, 0)["forecasts"] > 0


def test_replicas_come_and_go_without_a_gap(broker, tmp_path):
    assert one_three_one(broker, tmp_path, 0, streams=12, limit=120)["forecasts"] > 0


def test_the_checker_catches_a_daemon_that_commits_early(broker, tmp_path):
    assert CASES["early-commit"](broker, tmp_path, 0)["caught"].startswith("gap")


@pytest.mark.parametrize(
    ("extra", "complaint"),
    [
        (Made("s", 19, "a", None, True), "no crash or rebalance"),
        (Made("s", 19, "b", None, True), "another id"),
        (Made("s", 24, "b", None, True), "off their stream's cadence"),
        (Made("s", 29, "b", None, False), "not finite"),
    ],
)
def test_the_checker_names_each_wrong_forecast(extra, complaint):
    sent, good = Sent({"s": {at: Place(0, at) for at in range(30)}}, {}), Made("s", 19, "a", None, True)
    assert not list(checker.wrong(sent, Seen([good]), disturbed=False))
    [found] = checker.wrong(sent, Seen([good, extra]), disturbed=False)
    assert complaint in found
