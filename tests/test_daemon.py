"""The daemon as a process, on a file and on the simulator."""

import json
import signal
import subprocess
import time

import psutil
import pytest
import torch

import msgode
from benchmarks.faults.modes import trainer_of
from benchmarks.processes import Daemon, command, prometheus, wait_for
from msgode.daemon import status as status_module
from msgode.daemon.status import Status
from tests.conftest import require
from tests.systems import QUICK, observations, there_and_back, write

CONTRACT = """observations_total forecasts_total rejected_total modes mode_switches_total
average_performance average_forgetting mode_forgetting"""
BRISK = ["simulator.systems=[S7]", "simulator.rate=400", "training.min_frames=600"]


def test_a_file_is_worked_through_and_its_modes_are_there_at_the_next_start(tmp_path):
    path = write(tmp_path / "in.jsonl", observations(there_and_back()))
    for out in "first", "second":
        with Daemon(
            tmp_path, *QUICK, f"source={{type: file, path: {path}}}", f"sink={{type: file, path: {out}}}"
        ) as daemon:
            assert daemon.process.wait(120) == 0
    first, second = (
        [json.loads(line) for line in (tmp_path / out / "events.jsonl").read_text().splitlines()]
        for out in ("first", "second")
    )
    created = [event["mode"] for event in first if event["event"] == "created"]
    assert len(created) == 2
    assert [event["mode"] for event in second if event["event"] != "drift"] == [*created, created[0]]
    assert len((tmp_path / "second/forecasts.jsonl").read_text().splitlines()) == 209


def test_it_forecasts_while_training_and_outlives_its_trainer(tmp_path):
    with Daemon(tmp_path, *BRISK, "training.steps=150") as daemon:
        trainer = wait_for(lambda: trainer_of(daemon), 60, "the trainer")
        trainer.suspend()
        before = daemon.metric("msgode_forecasts_total")
        daemon.wait_for(lambda: daemon.metric("msgode_forecasts_total") > before + 30, 30, "more forecasts")
        assert daemon.metric("msgode_modes") == 0
        trainer.kill()
        daemon.wait_for(lambda: daemon.metric("msgode_modes") == 1, 120, "a mode")
        assert daemon.metric("msgode_trainer_failures_total") == 1
        [mode] = json.loads(daemon.get("/modes")[1])
        assert (mode["name"], mode["version"], mode["size_bytes"] < 64_000) == (None, 1, True)
        assert mode["errors"]["network"] < mode["errors"]["last_value"]
        assert daemon.metric(f'msgode_mode_forgetting{{mode="{mode["id"]}"}}') == 0


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 0), (signal.SIGINT, 0), (signal.SIGKILL, -9)])
def test_a_signal_during_training_leaves_no_process_behind(tmp_path, number, status):
    with Daemon(tmp_path, *BRISK, "training.steps=1000000") as daemon:
        trainer = wait_for(lambda: trainer_of(daemon), 60, "the trainer")
        daemon.process.send_signal(number)
        assert daemon.process.wait(20) == status
        wait_for(lambda: not trainer.is_running() or trainer.status() == psutil.STATUS_ZOMBIE, 60, "the trainer's end")
        assert "Traceback" not in daemon.log


def test_real_prometheus_scrapes_the_endpoints(tmp_path, slow_mode):
    require("prometheus", "promtool")
    msgode.Store(tmp_path / "state").save(slow_mode)
    with Daemon(tmp_path, "training.enabled=false") as daemon:
        daemon.wait_for(lambda: daemon.get("/readyz")[0] == 200, 60, "readiness")
        assert (daemon.get("/healthz")[0], daemon.get("/nothing")[0]) == (200, 404)
        text = daemon.get("/metrics")[1]
        assert all(f"# TYPE msgode_{name} " in text for name in CONTRACT.split())
        subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)

        with prometheus(tmp_path, [daemon.port]) as query:
            scraped = wait_for(lambda: query("msgode_mode_forgetting"), 60, "a scrape")
            assert scraped[0]["metric"]["mode"] == slow_mode.id


def test_a_bad_setting_gives_one_line_and_status_2(tmp_path):
    (tmp_path / "c.yaml").write_text("windw: {}")
    ended = subprocess.run(
        [command("msgode-daemon"), "--config", "c.yaml"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (ended.returncode, ended.stderr) == (2, "msgode-daemon: unknown setting windw; did you mean window?\n")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_mode_trains_on_the_gpu_while_forecasts_go_on(tmp_path):
    with Daemon(tmp_path, *BRISK) as daemon:
        daemon.wait_for(lambda: daemon.metric("msgode_training_jobs") == 1, 60, "a job")
        before = daemon.metric("msgode_forecasts_total")
        daemon.wait_for(lambda: daemon.metric("msgode_forecasts_total") > before + 10, 30, "more forecasts")
        assert daemon.metric("msgode_modes") == 0
        daemon.wait_for(lambda: daemon.metric("msgode_modes") == 1, 240, "a mode")
        assert json.loads(daemon.get("/modes")[1])[0]["device"] == "cuda"


def test_health_fails_when_the_loop_stalls_or_is_long_not_ready(monkeypatch):
    now, status = time.monotonic(), Status()
    monkeypatch.setattr(status_module, "monotonic", lambda: now)
    ailments = []
    for seconds, ready in (500, False), (110, False), (1, True), (130, None):
        now += seconds
        if ready is not None:
            status.turn(ready=ready)
        ailments.append(status.ailment)
    assert ailments == [b"", b"it has not been ready for too long\n", b"", b"the loop has stalled\n"]
