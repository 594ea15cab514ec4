import os
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msgode.daemon import packing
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
