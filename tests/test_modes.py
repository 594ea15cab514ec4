"""`msgode modes`, alone and beside a daemon."""

import json
from dataclasses import replace
from queue import SimpleQueue
from threading import Event as Flag
from threading import Thread

import numpy as np
import pytest

import msgode
from benchmarks.processes import wait_for
from msgode.daemon.cli import main
from msgode.daemon.jobs import Outcome
from msgode.daemon.packing import serialise
from msgode.daemon.service import Service
from msgode.daemon.store import Store
from msgode.model.pool import Pool
from msgode.model.verdict import Verdict
from msgode.streams import wire
from msgode.streams.records import Event, Forecast
from msgode.streams.transport import FileSink, LocalSource
from tests.systems import QUICK, observations, only, oscillators


@pytest.fixture(autouse=True)
def _pool(tmp_path, monkeypatch, slow_mode, fast_mode):
    monkeypatch.chdir(tmp_path)
    Store("state").save(replace(slow_mode, name="slow"))
    Store("state").save(fast_mode)


def modes(*words):
    return main(["modes", *map(str, words)])


def pool(folder="state"):
    return {mode.id: mode.name for mode in Store(folder).load()}


def test_a_deletion_and_a_merger_can_be_undone(slow_mode, fast_mode, capsys):
    whole = pool()
    assert (modes("delete", "slow"), pool()) == (0, {fast_mode.id: None})
    capsys.readouterr()
    assert modes("list", "--removed") == 0
    _, row = capsys.readouterr().out.splitlines()
    assert (row.split()[0], row.split()[-1]) == (slow_mode.id, "slow")
    assert (modes("restore", "slow"), pool()) == (0, whole)

    assert (modes("merge", fast_mode.id, "slow"), pool()) == (0, {fast_mode.id: "slow"})
    assert "That is worse" in capsys.readouterr().out
    assert (modes("restore", slow_mode.id), pool()) == (0, whole)
    assert serialise(replace(Store("state").load().get(fast_mode.id), version=1)) == serialise(fast_mode)


def test_deleting_a_keeper_does_not_bring_back_what_it_absorbed(fast_mode):
    assert (modes("merge", "slow", fast_mode.id), modes("delete", "slow"), pool()) == (0, 0, {})


def test_a_deleted_mode_that_is_learned_again_is_in_the_pool(slow_mode):
    assert (modes("rename", "slow", "old"), modes("delete", "old")) == (0, 0)
    Store("state").add(replace(slow_mode, name="new"))
    assert pool()[slow_mode.id] == "new"


def test_an_exported_mode_gives_the_same_forecasts_elsewhere(slow_mode):
    assert modes("export", "slow", "--out", "out/slow.mode") == 0
    for _ in range(2):
        assert main(["modes", "--set", "state_dir=other", "import", "out/slow.mode", "--set", "http.port=1"]) == 0
    [mode] = there = Store("other").load()
    records = observations(oscillators(1, 80, seed=4))
    [ours], [theirs] = (msgode.predict(records, own) for own in (Store("state").load(), there))
    assert (wire.encode(theirs), theirs.mode_name, mode.version) == (wire.encode(ours), "slow", 1)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("rename nothing x", "no mode is called 'nothing'"),
        ("rename FAST slow", "belongs to m-"),
        ("rename slow \x1b[2J", "printable"),
        ("merge slow slow", "into itself"),
        ("merge slow m-5", "nodes or steps differ"),
        ("restore slow", "no removed mode"),
        ("import missing.mode", "No such file"),
        ("import cut.mode", "damaged"),
        ("import broken.mode", "cannot forecast"),
        ("import path.mode", "not a mode id"),
        ("import twin.mode", "give --name"),
    ],
)
def test_a_mistake_changes_nothing(tmp_path, capsys, slow_mode, fast_mode, words, cause):
    parameters = slow_mode.parameters
    coarse = replace(parameters, data=replace(parameters.data, step=9.0))
    Store("state").save(
        replace(
            slow_mode,
            id="m-5",
            parameters=coarse,
            probes=tuple(replace(probe, past=replace(probe.past, step=9.0)) for probe in slow_mode.probes),
        )
    )
    odd = {
        "broken": replace(slow_mode, id="m-1", parameters=replace(parameters, gains=np.ones(3, np.float32))),
        "path": replace(slow_mode, id="../m-1"),
        "twin": replace(slow_mode, id="m-1", name="slow"),
    }
    for name, mode in odd.items():
        (tmp_path / f"{name}.mode").write_bytes(serialise(mode))
    (tmp_path / "cut.mode").write_bytes(serialise(slow_mode)[:-1])
    before = set(tmp_path.rglob("*"))
    assert modes(*words.replace("FAST", fast_mode.id).split()) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
    assert set(tmp_path.rglob("*")) == before


def test_a_job_does_not_undo_what_a_user_did_while_it_ran(slow_mode, fast_mode):
    refined = Outcome(Verdict("better", learned=replace(slow_mode, version=2)))
    assert refined.rebased(Pool([slow_mode])) is refined
    for changed in [], [replace(slow_mode, version=2, name="new")]:
        assert not refined.rebased(Pool(changed)).verdict.learned
    merged = Outcome(None, Verdict("twins", learned=replace(slow_mode, version=2, absorbed=(fast_mode.id,))))
    assert merged.rebased(Pool([slow_mode, fast_mode])) is merged
    assert not merged.rebased(Pool([slow_mode, replace(fast_mode, name="mine")])).merger


class Live(LocalSource, FileSink):
    """The daemon's own loop, fed by hand."""

    def __init__(self):
        FileSink.__init__(self, {}, append=False)
        self.finished, self.batches, self.outputs, self.frames = False, SimpleQueue(), [], 0
        self.service = Service(msgode.load_settings(None, [*QUICK, "training.enabled=false"]))
        self.service.load()

    def poll(self, timeout, *, paused):
        return self.batches.get() if not self.batches.empty() else Flag().wait(0.01) or []

    def send(self, outputs):
        self.outputs += outputs

    def feed(self):
        """The newest forecast's mode and name, after 100 more frames."""
        self.frames += 100
        self.batches.put(observations(oscillators(1, 1000, 3))[self.frames - 100 : self.frames])
        wait_for(lambda: len(only(Forecast, self.outputs)) == self.frames // 10 - 1, 30, "forecasts", 0.01)
        return only(Forecast, self.outputs)[-1].mode, only(Forecast, self.outputs)[-1].mode_name

    def change(self, *words):
        before = self.service.status.modes
        assert modes(*words) == 0
        wait_for(lambda: self.service.status.modes != before, 30, "the change", 0.01)


def test_every_change_reaches_a_running_daemon(slow_mode, fast_mode, capsys):
    live, stop = Live(), Flag()
    (thread := Thread(target=live.service.run, args=(live, live, stop))).start()
    try:
        with Store("state").locked():
            assert live.feed() == (slow_mode.id, "slow")
        live.change("rename", "slow", "idle")
        assert live.feed() == (slow_mode.id, "idle")
        live.change("delete", "idle")
        assert live.feed() == (None, None)
        assert live.service.metrics.registry.get_sample_value("msgode_modes") == 1
        live.change("restore", "idle")
        live.feed()
        assert live.feed() == (slow_mode.id, "idle")
        live.change("merge", fast_mode.id, "idle")
        capsys.readouterr()
        assert modes("list", "--json") == 0
        assert json.loads(capsys.readouterr().out) == json.loads(live.service.status.modes)
    finally:
        stop.set()
        thread.join()
    assert [(event.event, event.mode, event.previous) for event in only(Event, live.outputs)] == [
        ("switched", slow_mode.id, None),
        ("drift", None, slow_mode.id),
        ("switched", slow_mode.id, None),
        ("merged", fast_mode.id, slow_mode.id),
    ]
