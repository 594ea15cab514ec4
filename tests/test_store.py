import json
import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.processes import Daemon
from msgode.daemon import packing
from msgode.daemon.live_store import LiveStore, occupied
from msgode.daemon.packing import UnusableModeError, deserialise, serialise
from msgode.daemon.store import Store
from msgode.model.backbone import Backbone
from msgode.model.forgetting import measure
from msgode.model.pool import Pool
from tests.systems import oscillators, window


def test_a_stored_mode_gives_the_same_forecasts_and_probe_errors(tmp_path, slow_mode):
    Store(tmp_path).save(slow_mode)
    [loaded] = pool = Store(tmp_path).load()
    past = [window(oscillators(1, 24, seed=9))]
    assert np.array_equal(pool.forecast([loaded], past, 30), Pool().forecast([slow_mode], past, 30))
    assert measure(pool).forgetting == {slow_mode.id: 0}
    assert serialise(loaded) == serialise(slow_mode)


@given(place=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7))
def test_a_flipped_bit_or_a_cut_is_always_noticed(slow_mode, place, bit):
    data = serialise(slow_mode)
    at = int(place * len(data))
    for damaged in data[:at], data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]:
        with pytest.raises(UnusableModeError):
            deserialise(damaged)


def test_a_file_that_cannot_be_used_is_named_left_alone_and_costs_no_other(
    tmp_path, slow_mode, fast_mode, monkeypatch, caplog
):
    with monkeypatch.context() as patch:
        patch.setattr(packing, "FORMAT", 99)
        Store(tmp_path).save(replace(slow_mode, id="m-1"))
    with monkeypatch.context() as patch:
        patch.setattr(Backbone, "fingerprint", "other")
        Store(tmp_path).save(replace(slow_mode, id="m-2"))
    Store(tmp_path).save(fast_mode)
    assert [mode.id for mode in Store(tmp_path).load()] == [fast_mode.id]
    assert re.search(r"m-1\S+ it has format 99", caplog.text)
    assert re.search(r"m-2\S+ its mask belongs to another backbone", caplog.text)
    assert len(list((tmp_path / "modes").iterdir())) == 3


def test_the_newest_version_is_loaded(tmp_path, slow_mode):
    for version in 10, 9:
        Store(tmp_path).save(replace(slow_mode, version=version))
    assert [mode.version for mode in Store(tmp_path).load()] == [10]


def test_a_failed_write_leaves_nothing_behind(tmp_path, slow_mode, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        Store(tmp_path).save(slow_mode)
    assert list((tmp_path / "modes").iterdir()) == []


def test_the_stored_fixture_opens_whole_and_forecasts_as_it_did():
    """Every later version must pass this with the files as they are."""
    folder = Path(__file__).parent / "stored/format-2"
    expected, store = json.loads((folder / "expected.json").read_text()), LiveStore(folder)
    [mode] = pool = store.load()
    assert (store.refused, len(store.every())) == (0, 2)
    assert [mode.id, mode.version, mode.name] == expected["mode"]
    forecast = pool.forecast([mode], [mode.probes[0].past], 4)[0]
    assert forecast == pytest.approx(np.array(expected["forecast"]), abs=1e-4)
    assert measure(pool).forgetting[mode.id] == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_a_kill_during_a_write_costs_no_mode_and_leaves_nothing_for_long(tmp_path, slow_mode, call):
    Store(tmp_path).save(slow_mode)
    if not (child := os.fork()):
        setattr(os, call, lambda *_: os._exit(9))
        Store(tmp_path).save(replace(slow_mode, version=2))
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    with occupied(str(tmp_path), writable=True):
        assert [mode.version for mode in LiveStore(tmp_path).load()] == [1]
        assert len(list((tmp_path / "modes").iterdir())) == 1


def test_two_daemons_cannot_share_a_state_folder(tmp_path):
    with occupied(str(tmp_path / "state"), writable=True), Daemon(tmp_path) as second:
        assert second.process.wait(60) == 2
    assert second.log == "msgode-daemon: another daemon is using state; give each its own state_dir\n"


def test_on_a_full_disk_a_daemon_uses_a_mode_and_writes_it_later(tmp_path, slow_mode, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    store = LiveStore(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        store.add(slow_mode)
        store.retry()
        assert (list(store.load()), len(store.files()), list(Store(tmp_path).load())) == ([slow_mode], 1, [])
    store.retry()
    assert ([mode.id for mode in Store(tmp_path).load()], store.unsaved) == ([slow_mode.id], {})


ACTS = st.tuples(st.integers(0, 1), st.sampled_from(["rename", "merge", "delete", "restore", "meet"]), st.booleans())


@settings(max_examples=25)
@given(acts=st.lists(ACTS, max_size=6))
def test_whatever_two_replicas_do_apart_they_agree_once_they_meet(tmp_path_factory, slow_mode, fast_mode, acts):
    stores = [LiveStore(tmp_path_factory.mktemp("replica")) for _ in range(2)]

    def meet():
        for giver, taker in stores, stores[::-1]:
            giver.load()
            for name, read in giver.files().items():
                taker.accept(name, read())

    for store, mode in zip(stores, (slow_mode, fast_mode), strict=True):
        store.save(mode)
    meet()
    for who, act, flipped in acts:
        store = stores[who]
        mode, other = store.every()[:: -1 if flipped else 1]
        match act:
            case "rename":
                store.add(replace(mode, name=f"by {who}"))
            case "merge":
                store.add(replace(mode, absorbed=(other.id,)))
            case "delete":
                store.delete(mode)
            case "restore":
                store.restore(mode.id)
            case "meet":
                meet()
    meet()
    first, second, reopened = (list(map(serialise, own.load())) for own in (*stores, Store(stores[0].folder.parent)))
    assert first == second == reopened
    assert first or any(act == "delete" for _, act, _ in acts)
