"""Faults in what the streams send."""

import json
import signal
from pathlib import Path
from time import monotonic, sleep

import numpy as np

from benchmarks.faults.broker import Broker
from benchmarks.faults.delivery import Figures
from benchmarks.faults.feeder import Circles, known_mode, message
from benchmarks.faults.rig import FROZEN, Rig, Usage, expect
from benchmarks.processes import peak_megabytes

ODD_NAMES = ["../../etc/x", 'a"}\n# HELP x', "\x1b[2J", "a/0/b#1", "\u202e\U0001f600", "x" * 256]


class _NotUtf8(str):
    def encode(self, *_: object) -> bytes:
        return b"\xff"


def _messages(stream: str, values: np.ndarray, times: np.ndarray | None = None) -> list[bytes]:
    times = np.arange(len(values)) / 10 if times is None else times
    return [message(stream, t, own) for t, own in zip(times.tolist(), values.tolist(), strict=True)]


def bad_records(broker: Broker, folder: Path, seed: int) -> Figures:
    with Rig(broker, folder, seed) as rig:
        daemon, feeder = rig.start(FROZEN), rig.feeder
        for codec in "gzip", "lz4", "snappy", "zstd":
            feeder.send(25)
            feeder.inject([b"{", None, b"\xff\xfe"], "not_json", compression_type=codec)
            feeder.inject([b'{"x":' + b"[" * 100_000], "too_large", compression_type=codec)
            feeder.inject([b"{}"], "unreadable", headers=[(_NotUtf8("x"), b"")])
        figures = rig.verify(disturbed=False)
        expect(daemon.metric('msgode_rejected_total{reason="unreadable"}') == 4, "unreadable batches were not counted")
        return figures


def bad_values(broker: Broker, folder: Path, seed: int) -> Figures:
    """After all of them, a tenfold jump in the noise must still be noticed."""
    values = Circles(seed).frames(1, 1100)
    values[200:260] = values[199]
    values[300:360, 1], values[400, 0, 0], values[450] = np.nan, 1e30, 0
    values[900:] += np.random.default_rng(seed).normal(0, 0.3, values[900:].shape)
    with Rig(broker, folder, seed) as rig:
        rig.start(FROZEN, modes=[known_mode()])
        rig.feeder.send(50)
        good, frame = _messages("odd", values), '{{"stream":"odd","t":50,"nodes":{{"n0":[{},0]}}}}'.format
        rig.feeder.inject(good[:500])
        rig.feeder.inject([frame(word).encode() for word in ("NaN", "Infinity")], "not_json")
        rig.feeder.inject([frame(word).encode() for word in ("1e300", "1e999")], "bad_value")
        rig.feeder.inject(good[500:])
        figures = rig.verify(disturbed=False)
        modes = {own.frame: own.mode for own in rig.seen.forecasts if own.stream == "odd"}
        drifts = [own["t"] for own in rig.seen.events if (own["stream"], own["event"]) == ("odd", "drift")]
        expect(len(modes) == 109 and modes[899], "the stream did not find its mode again")
        expect(any(90 <= t < 100 for t in drifts), f"the jump at 90 s went unnoticed; drifts came at {drifts}")
        return figures | {"frames to notice": round(10 * min(t for t in drifts if t >= 90)) - 900}


def bad_times(broker: Broker, folder: Path, seed: int) -> Figures:
    with Rig(broker, folder, seed) as rig:
        rig.start(FROZEN)
        rig.feeder.send(50)
        circles, epoch = Circles(seed), 1.7e9

        def send(times: object, reason: str | None = None) -> None:
            rig.feeder.inject(_messages("odd", circles.frames(1, np.size(times)), np.array(times, ndmin=1)), reason)

        send(epoch + np.arange(100) / 10)
        send(epoch + 1e8, "bad_time")
        send(epoch + np.arange(100, 200).repeat(2) / 10)
        send(1000 * (epoch + 20))
        send(epoch + np.arange(200, 300).reshape(-1, 4)[:, ::-1].ravel() / 10)
        send(epoch + 1, "late")
        send(epoch + 1e7 + np.arange(100) / 10)
        figures = rig.verify(disturbed=False)
        frames = [own.frame - round(10 * epoch) for own in rig.seen.forecasts if own.stream == "odd"]
        expect(frames[:19] == [*range(19, 200, 10)], f"the cadence broke: {frames}")
        expect(sum(200 <= frame < 300 for frame in frames) >= 9, f"reversed frames were not forecast: {frames}")
        expect(frames[-9:] == [*range(10**8 + 19, 10**8 + 100, 10)], f"it did not recover from the gap: {frames}")
        return figures


def floods(broker: Broker, folder: Path, seed: int) -> Figures:
    """Odd names, 100,000 streams, a hot one, an overload, a change in all streams at once, and shedding."""
    with Rig(broker, folder, seed, streams=200) as rig:
        daemon, feeder = rig.start("streams.limit=5000", modes=[known_mode()]), rig.feeder
        rig.balanced(daemon)
        feeder.send(100)
        feeder.inject([own for name in ODD_NAMES for own in _messages(name, Circles(seed).frames(1, 100))])
        feeder.inject([b'{"stream":"\\ud800","t":0,"nodes":{}}'], "not_json")
        feeder.stop()
        rig.caught_up()
        series = len(daemon.get("/metrics")[1].splitlines())
        expect({own.stream for own in rig.read().forecasts} >= {*ODD_NAMES}, "an odd name has no forecast")
        expect(all(line[:2] == "20" and line.isprintable() for line in daemon.log.splitlines()), "a log line is broken")

        feeder.inject([message(f"id{number}", 0, [[0, 0]]) for number in range(100_000)], partition=1)
        rig.caught_up(120)
        refused = daemon.metric('msgode_rejected_total{reason="too_many_streams"}')
        expect(daemon.metric("msgode_streams") == 5000 and refused == 100_000 - 5000 + 206, "the limit did not hold")
        expect(len(daemon.get("/metrics")[1].splitlines()) == series, "streams add to the metrics")

        daemon.process.send_signal(signal.SIGSTOP)
        feeder.inject(_messages(ODD_NAMES[0], Circles(seed).frames(1, 150_000), 10 + np.arange(150_000) / 10))
        daemon.process.send_signal(signal.SIGCONT)
        rig.balanced(daemon)
        sleep(1)
        begun = monotonic()
        feeder.send(10)
        while not any(own.stream == "s1" and own.frame == 109 for own in rig.read().forecasts[-20_000:]):
            sleep(0.05)
        beside_hot = monotonic() - begun
        expect(rig.committed()[0] < rig.ends()[0] - 50_000 and beside_hot < 10, "a hot stream starved the others")
        rig.caught_up(300)

        rebalances, before = daemon.metric("msgode_rebalances_total"), Usage.of(daemon)
        feeder.speed, jobs = 3, 0.0
        feeder.send(3000)
        while rig.committed() != rig.ends():
            jobs = max(jobs, daemon.metric("msgode_training_jobs"))
            expect(daemon.get("/healthz")[0] == 200, "it is not healthy under load")
            sleep(1)
        Usage.of(daemon).expect_like(before, 400)
        expect(daemon.metric("msgode_rebalances_total") == rebalances, "it dropped out of its group")
        expect(jobs <= 16, f"{jobs} jobs were queued")
        figures = rig.verify()
        modes, peak = len(json.loads(daemon.get("/modes")[1])), peak_megabytes(daemon.process.pid)
        expect(modes == 2, f"one change in 200 streams left {modes} modes")

        daemon.stop()
        feeder.send(100)
        feeder.stop()
        sleep(3)
        daemon = rig.start(FROZEN, "streams.max_lag=3")
        rig.caught_up()
        expect(daemon.metric("msgode_forecasts_skipped_total") == 2000, "stale forecasts were not skipped and counted")
        feeder.send(10)
        feeder.stop()
        rig.caught_up()
        expect(daemon.metric("msgode_forecasts_total") == 200, "fresh forecasts did not follow")
        return figures | {"seconds beside a hot stream": round(beside_hot, 1), "peak MB": round(peak), "jobs": jobs}
