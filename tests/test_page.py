"""The status page, in headless Chromium."""

import json
import shutil
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.faults.feeder import Circles, known_mode, message
from benchmarks.faults.rig import FROZEN, Rig
from msgode import load_settings
from msgode.daemon import board as board_module
from msgode.daemon.board import Board
from msgode.daemon.engine import Engine
from msgode.daemon.metrics import Metrics
from msgode.model.pool import Pool
from tests.conftest import require
from tests.systems import QUICK, observations, oscillators

MARKUP = '<img src=x onerror="document.title=1">&a=#'


@pytest.fixture
def page():
    require("chromium")
    with sync_playwright() as driver, driver.chromium.launch(executable_path=shutil.which("chromium")) as browser:
        expect.set_options(30_000)
        yield browser.new_page()


def test_it_shows_streams_modes_forecasts_and_the_matrix_with_names_as_text(broker, tmp_path, page):
    requests, errors = [], []
    page.on("request", lambda request: requests.append((request.method, request.url)))
    page.on("pageerror", errors.append)
    page.on("console", lambda line: line.type == "error" and errors.append(line.text))
    with Rig(broker, tmp_path, streams=2, partitions=1) as rig:
        rig.balanced(daemon := rig.start(FROZEN, modes=[replace(known_mode(), name="<b>slow</b>"), known_mode(3)]))
        address = f"http://127.0.0.1:{daemon.port}/"
        assert address in daemon.log
        page.goto(address)
        expect(page.locator("#plot")).to_contain_text("No forecast has been made yet")

        rig.feeder.send(20)
        rows = page.locator("#streams tr")
        expect(rows).to_contain_text(["none yet"] * 2)
        rig.feeder.start(60)
        expect(rows).to_contain_text(["<b>slow</b>"] * 2)
        rig.feeder.speed = 3
        expect(rows).to_contain_text(["speed-3"] * 2)
        assert len(set(rows.first.locator("rect").evaluate_all("all => all.map(own => own.getAttribute('fill'))"))) == 3
        expect(page.locator("#plot .band").nth(5)).to_be_attached()
        expect(page.locator("#matrix tr").first).to_contain_text("<b>slow</b>")
        expect(page.locator("#matrix tr").last.locator("td")).to_have_count(3)
        expect(page.locator("#tiles")).to_contain_text("last value")

        frames = Circles(0).frames(1, 40).tolist()
        rig.feeder.inject([message(MARKUP, at / 10, own) for at, own in enumerate(frames)])
        page.get_by_role("button", name=MARKUP).click()
        expect(page.locator("#shown")).to_have_text(MARKUP)
        with page.expect_request(lambda request: "channel=3" in request.url):
            page.get_by_label("Channel").select_option(label="n1.1")
        page.get_by_label("Find a stream").fill("S1")
        expect(rows).to_have_count(1)
        assert (page.title(), page.locator("img, b").count(), errors) == ("msgode", 0, [])
        assert all(method == "GET" and url.startswith(address) for method, url in requests)

        with closing(HTTPConnection("127.0.0.1", daemon.port)) as connection:
            connection.request("GET", "/status", headers={"Host": "elsewhere.example"})
            assert connection.getresponse().status == 403
        assert [daemon.get(path)[0] for path in ("/status?channel=-1&stream=%ff", "/../web.py")] == [200, 404]
        daemon.stop()
        expect(page.locator("#state")).to_contain_text("No answer")


def test_the_plot_lines_each_forecast_up_with_what_followed_and_is_only_kept_while_watched(slow_mode, monkeypatch):
    engine, board = Engine(load_settings(None, [*QUICK, "training.enabled=false"]), Pool([slow_mode])), Board(Metrics())
    values, board.streams = oscillators(1, 300, seed=2), engine.streams
    board.record(engine.step(observations(values)[:200]))
    board.census.take(engine.streams, engine.pool, 1)
    assert board.watched == {}
    board.report("", "", 3)
    board.record(engine.step(observations(values)[200:]))
    plot = json.loads(board.report("", "", 3))["plot"]
    assert (plot["values"], plot["channels"][3]) == (values[-len(plot["values"]) :, 1, 1].tolist(), "n1.1")
    assert [len(plot["values"]) - own["from"] for own in plot["forecasts"]] == list(range(100, -1, -10))
    misses = [np.subtract(own["mean"], plot["values"][own["from"] :][:8]) for own in plot["forecasts"][:-1]]
    assert np.abs(misses).mean() < 0.08

    monkeypatch.setattr(board_module, "WATCH_SECONDS", 0)
    board.report("", "", 0)
    board.record(engine.step([]))
    assert board.watched == {}
