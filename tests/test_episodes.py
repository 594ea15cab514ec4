"""Training data: which frames are kept, and that they never span a change."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msgode.daemon import archive as archive_module
from msgode.daemon.archive import Archive
from msgode.daemon.episode import MARGIN, Episode, Moment, Piece
from msgode.model.profile import Profile, gaps_at
from msgode.model.signature import signature
from tests.systems import oscillators, window


def episode_of(values, capacity=10**6):
    whole, episode = window(values), None
    for at in range(0, len(values), 10):
        motion = signature(values[max(at - 20, 0) : at + 10])
        piece = Piece(whole[at : at + 10], Moment(None, at), False, motion, np.nan)
        episode = episode or Episode("s", None, piece)
        episode.add(piece, capacity)
    return episode


def frames_of(runs):
    return [round(t * 10) for run in runs for t in run.times[:, 0]]


@given(frames=st.integers(1, 40), age=st.integers(1, 500), capacity=st.integers(1, 500))
def test_no_frame_near_a_change_is_kept_on_either_side(frames, age, capacity):
    episode = episode_of(oscillators(1, 10 * frames), capacity)
    change = 10 * frames - age
    _, later = episode.end(age)
    held = episode.held
    earlier = frames_of(episode.take())
    assert len(earlier) == held < capacity + 10
    assert all(frame < change - MARGIN for frame in earlier)
    assert all(frame >= change + MARGIN for frame in frames_of([piece.frames for piece in later]))


def test_a_change_too_small_for_a_detector_is_found_afterwards():
    assert episode_of(oscillators(1, 1500)).hidden_change() is None
    mixed = episode_of(np.concatenate([oscillators(1, 900), oscillators(1.4, 600, seed=1)]))
    assert mixed.hidden_change() == pytest.approx(600, abs=50)


def test_training_waits_while_the_newest_frames_look_different():
    assert not episode_of(oscillators(1, 1050)).wavers()
    assert episode_of(np.concatenate([oscillators(1, 900), oscillators(2, 150, seed=1)])).wavers()


def test_episodes_are_alike_only_within_a_regime():
    one, same, other = (episode_of(oscillators(speed, 400, seed)) for seed, speed in enumerate((1, 1, 2)))
    assert one.alike(same)
    assert not one.alike(other)


def test_a_profile_is_the_same_however_it_was_gathered():
    signatures = np.stack([signature(oscillators(1, 30, seed)) for seed in range(20)])
    signatures[::3, :, 0] = np.nan
    whole, merged = Profile.of(signatures), Profile.of(signatures[:7])
    for own in signatures[7:]:
        merged = merged.merge(Profile.one(own))
    for field in "mean", "variance", "count":
        assert getattr(merged, field) == pytest.approx(getattr(whole, field))
    gaps = [Profile.of(signatures[:cut]).gap(Profile.of(signatures[cut:])) for cut in (5, 12)]
    assert gaps_at(signatures, np.array([5, 12])) == pytest.approx(gaps)


def test_a_spike_barely_moves_a_signature():
    values = oscillators(1, 30)
    spiked = values.copy()
    spiked[15] = 1e9
    assert signature(spiked) == pytest.approx(signature(values), abs=0.35)


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 300)), max_size=12))
def test_the_archive_is_bounded_and_the_last_fifth_of_a_job_is_always_new(additions):
    archive = Archive(400)
    for trained, frames in additions:
        run = window(np.full((frames, 1, 1), float(trained)))
        archive.retire("m", [run]) if trained else archive.add("m", frames, [run])
    archive.add("m", 0, [])
    earlier, fresh = archive.take("m")
    assert not any(run.values.any() for run in fresh)
    assert sum(map(len, earlier)) <= min(2 * sum(map(len, fresh)), 200)
    assert sum(map(len, fresh)) <= 400
    assert archive.fresh("m") == (0, 0)


def test_when_memory_runs_out_the_longest_unused_mode_loses_its_frames(monkeypatch):
    monkeypatch.setattr(archive_module, "MAX_BYTES", 4000)
    archive = Archive(400)
    for mode in "abac":
        archive.add(mode, 50, [window(np.zeros((100 if mode != "a" else 50, 1, 1)))])
    assert [archive.fresh(mode)[1] for mode in "abc"] == [100, 0, 100]
