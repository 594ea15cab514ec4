"""The benchmarks of the mode decision: their streams, and that they score what they say."""

import json
from dataclasses import replace

import numpy as np
import pytest

import msgode
from benchmarks import shortlist
from benchmarks.unlabelled import run, scenarios
from benchmarks.unlabelled.scenarios import Stretch
from benchmarks.unlabelled.scoring import Audit
from tests.systems import QUICK, oscillators


@pytest.mark.parametrize("name", list(scenarios.CHANGING)[1:])
def test_each_variant_visits_four_systems_twice(name, monkeypatch):
    monkeypatch.setattr(scenarios, "RUN_FRAMES", 2)
    for stream in scenarios.CHANGING[name](np.random.default_rng(0)):
        visits = list(dict.fromkeys((stretch.system, stretch.lap) for stretch in stream))
        assert [lap for _, lap in visits] == [0] * 4 + [1] * 4
        assert all(np.isfinite(stretch.values).all() for stretch in stream)


def test_the_audit_holds_the_modes_against_the_labels():
    visits = [(speed, lap, frames) for lap, frames in enumerate((500, 300)) for speed in (1, 3)]
    stream = [Stretch(oscillators(s, n, lap), None, str(s), lap, restarts=False) for s, lap, n in visits]
    figures = Audit([stream], msgode.load_settings(None, QUICK)).changing()
    assert [figures[key] for key in ("modes", "named", "created_later", "drifts_per_change")] == [2, 2, 0, 1]
    assert figures["right"] == pytest.approx(1 - (figures["delay"] - 10) / 300, abs=0.01)
    assert figures["forecast"] < 0.3 * figures["last_value"]
    assert 0.8 < figures["coverage"] < 0.98

    mislabelled = [*stream[:3], replace(stream[3], system="1")]
    assert Audit([mislabelled], msgode.load_settings(None, [*QUICK, "training.steps=30"])).changing()["right"] < 0.55


def test_the_command_finds_no_mode_in_noise_or_a_constant(tmp_path):
    run.main([str(tmp_path), "--quick", "--scenarios", "white-noise", "constant", "--seeds", "0", "--workers", "1"])
    assert [json.loads(path.read_text())["created"] for path in (tmp_path / "quick").iterdir()] == [0, 0]


def test_the_shortlist_s_benchmark_runs(tmp_path):
    shortlist.main([str(tmp_path), "--quick", "--families", "oscillators", "--seeds", "0"])
    [figures] = json.loads((tmp_path / "quick/oscillators.json").read_text())["seeds"]
    assert figures["true"] > 0.8
