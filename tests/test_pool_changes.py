"""Challenges, refinements, mergers and the cap."""

from dataclasses import replace

import numpy as np
import pytest

import msgode
from msgode.daemon.engine import Engine
from msgode.daemon.jobs import Job, work
from msgode.daemon.metrics import Metrics
from msgode.model.forgetting import measure
from msgode.model.learning import learn
from msgode.model.pool import Pool
from msgode.model.refinement import merger, refine
from tests.systems import QUICK, RECIPE, observations, oscillators, play, window


def never(*_):
    pytest.fail("a mask was trained")


def verdict(values, modes=(), recipe=RECIPE, progress=None):
    return work(Job(0, [window(values)]), Pool(modes), None, recipe, "cpu", progress).verdict


@pytest.fixture(scope="module")
def poor_mode():
    return learn([window(oscillators(1, 400, seed=7))], Pool(), replace(RECIPE, steps=40))


@pytest.fixture(scope="module")
def twin_mode(slow_mode):
    return learn([window(oscillators(1, 600, seed=8))], Pool([slow_mode]), RECIPE)


def test_a_new_regime_wins_its_challenge(slow_mode):
    won = verdict(oscillators(3, 600), [slow_mode])
    assert (won.learned.version, won.known) == (1, None)
    assert won.errors["network"] < 0.1 * won.errors["best_known"]


def test_a_known_regime_is_recognised_without_training(slow_mode, fast_mode):
    found = verdict(oscillators(3, 600, seed=5), [slow_mode, fast_mode], progress=never)
    assert (found.learned, found.known) == (None, fast_mode.id)


def test_a_mode_still_serves_when_a_channel_has_wandered_far_off():
    def drifting(start):
        values = oscillators(1, 600, seed=start, nodes=2)
        values[:, 0, 0] = start + np.arange(600) * 0.05
        return values

    mode = learn([window(drifting(0))], Pool(), RECIPE)
    assert verdict(drifting(1_000_000), [mode]).known == mode.id


def miscalibrated(mode):
    return replace(mode, calibration=replace(mode.calibration, log_error=mode.calibration.log_error - 1))


def test_a_challenger_that_is_no_better_only_teaches_the_known_mode_its_data(slow_mode):
    lost = verdict(oscillators(1, 600, seed=1), [miscalibrated(slow_mode)])
    assert (lost.known, lost.learned.id, lost.learned.version) == (slow_mode.id, slow_mode.id, 2)
    assert lost.learned.parameters is slow_mode.parameters
    assert verdict(oscillators(1, 600, seed=2), [lost.learned], progress=never).known == slow_mode.id


def test_a_better_mask_for_a_known_regime_is_a_new_version_not_a_twin(poor_mode):
    better = verdict(oscillators(1, 600, seed=1), [miscalibrated(poor_mode)]).learned
    assert (better.id, better.version, better.probes) == (poor_mode.id, 2, poor_mode.probes)
    assert measure(Pool([better])).forgetting[poor_mode.id] < 0


def test_data_too_sparse_to_train_on_is_discarded_though_its_end_is_whole():
    values = np.full((1000, 3, 2), np.nan)
    values[:800:100], values[800:] = 1, oscillators(1, 200)
    assert verdict(values).reason.startswith("too few windows")


@pytest.mark.parametrize(
    "values",
    [
        np.random.default_rng(0).normal(size=(600, 3, 1)),
        np.random.default_rng(0).exponential(size=(600, 3, 1)),
        np.random.default_rng(0).normal(size=(600, 3, 1)).cumsum(0),
        np.full((600, 3, 1), 7.1),
        np.full((600, 3, 1), np.nan),
    ],
    ids=["noise", "skewed noise", "random walk", "constant", "missing"],
)
def test_data_without_dynamics_gives_no_mode(values):
    lost = verdict(values)
    assert (lost.learned, lost.failed) == (None, True)


def test_a_mode_that_has_seen_much_more_data_is_refined_under_its_id(poor_mode):
    learned = []
    summary, forecasts, events = play(observations(oscillators(1, 1500, seed=3)), [poor_mode], learned=learned)
    assert [event.event for event in events] == ["switched", "refined"]
    assert (summary.modes, forecasts[-1].mode, learned[0].version) == ([poor_mode.id], poor_mode.id, 2)
    assert events[1].evidence.errors["network"] < 0.7 * events[1].evidence.errors["previous"]
    assert measure(Pool(learned)).forgetting[poor_mode.id] < 0


def test_a_version_that_is_worse_on_the_old_probes_is_refused(slow_mode):
    refused = refine(slow_mode, [], [window(oscillators(2, 600))], RECIPE)
    assert refused.errors["network"] < refused.errors["previous"]
    assert (refused.reason, refused.learned.parameters) == (
        "it is worse on the mode's own probes",
        slow_mode.parameters,
    )


def test_no_version_is_trained_on_its_mode_s_probes():
    engine, values = Engine(msgode.load_settings(None, QUICK), Pool()), oscillators(1, 1300)
    records = observations(values)
    [first] = engine.step(records[:450]).jobs
    [mode] = engine.settle(first, work(first, engine.pool, None, RECIPE, "cpu")).learned
    [second] = engine.step(records[450:]).jobs
    trained = np.concatenate([run.times[:, 0] for run in (*second.earlier, *second.runs)])
    assert (second.mode, trained.min()) == (mode.id, 0)
    assert not np.isin([t for probe in mode.probes for t in probe.future.times[:, 0]], trained).any()


def test_only_twins_merge_and_a_named_mode_never_goes(slow_mode, fast_mode, twin_mode):
    assert merger(slow_mode, Pool([slow_mode, fast_mode])) is None
    named = replace(twin_mode, name="idle")
    kept = merger(slow_mode, Pool([slow_mode, named])).learned
    assert (kept.name, kept.absorbed) == ("idle", (slow_mode.id,))
    assert merger(named, Pool([replace(slow_mode, name="slow"), named])) is None


def test_a_merger_is_announced_outlasts_a_restart_and_deletes_no_file(tmp_path, slow_mode, twin_mode):
    store, learned, metrics = msgode.Store(tmp_path), [], Metrics()
    summary, forecasts, events = play(
        observations(oscillators(1, 1800, seed=3)), [slow_mode, twin_mode], learned=learned
    )
    [merged] = [event for event in events if event.event == "merged"]
    assert {merged.mode, merged.previous} == {slow_mode.id, twin_mode.id}
    assert summary.modes == [merged.mode] == [forecasts[-1].mode]
    for mode in slow_mode, twin_mode, *learned:
        store.save(mode)
    assert [mode.id for mode in store.load()] == [merged.mode]
    assert list(store.folder.glob(f"{merged.previous}.*"))
    for pool in Pool([slow_mode, twin_mode]), store.load():
        metrics.show(measure(pool))
    assert metrics.registry.get_sample_value("msgode_mode_forgetting", {"mode": merged.previous}) is None


def test_a_full_pool_says_so_and_keeps_every_mode(slow_mode):
    summary, _, events = play(observations(oscillators(3, 500)), [slow_mode], "training.max_modes=1")
    assert summary.modes == [slow_mode.id]
    assert (events[-1].event, events[-1].evidence.reason[:16]) == ("discarded", "the pool is full")
