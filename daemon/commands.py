"""`msgode replay`, `learn` and `predict`: files in, files and a few lines out. Bars show only on a terminal."""

import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NoReturn

import msgspec
from tqdm import tqdm

from msgode.daemon import api
from msgode.daemon.journal import report
from msgode.daemon.settings import Settings
from msgode.daemon.store import Store
from msgode.streams import files
from msgode.streams.paths import JSON_LINES, spare
from msgode.streams.records import Forecast, InputError, Irregularity, Record, Rejection
from msgode.streams.transport import FileSink, paths_in


def replay(arguments: Namespace, settings: Settings) -> None:
    # Only a replay needs the engine, whose drift detectors take half a second to load.
    from msgode.daemon import replay as replaying
    from msgode.daemon.engine import Result

    records, store, paths = _read(arguments.file, settings), Store(settings.state_dir), paths_in(arguments.out)
    spare(arguments.file, *paths.values())
    if arguments.save:
        store.prepare()
    plot = None
    if arguments.plot:
        from msgode.daemon.plot import Plot

        if arguments.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"--plot {arguments.plot} must end in .png, .svg or .pdf")
        arguments.plot.parent.mkdir(parents=True, exist_ok=True)
        plot = Plot()
    rejected: list[Rejection] = []

    def emit(result: Result) -> None:
        sink.send(result.outputs)
        if not rejected:
            rejected.extend(output for output in result.outputs if isinstance(output, Rejection))
        if plot:
            plot.add(result)
        for mode in result.learned if arguments.save else ():
            with store.locked():
                store.add(mode)

    with closing(FileSink(paths, append=False)) as sink:
        summary = replaying.replay(records, settings, store.load(), emit, _Bar("training", "steps"))
    count = sum(summary.rejected.values())
    collided = summary.irregularities.get(Irregularity.COLLIDED, 0)
    report(rejected, count, usable=bool(summary.forecasts) or summary.records > count, collided=collided)
    (arguments.out / "summary.json").write_bytes(msgspec.json.format(msgspec.json.encode(summary)) + b"\n")
    if plot:
        plot.save(arguments.plot)
    print(f"{summary.forecasts} forecasts, {len(summary.modes)} modes. Mean squared errors, in variances:")
    for name, error in summary.errors.items():
        note = "  (alone, where there was a mode)" if name == "network" else ""
        print(f"  {name:<10} {'none' if error is None else f'{error:.4g}'}{note}")


def learn(arguments: Namespace, settings: Settings) -> None:
    records, store = _read(arguments.file, settings), Store(settings.state_dir)
    store.prepare()
    mode = api.learn(records, arguments.name, modes=store.load(), settings=settings, progress=_Bar("training", "steps"))
    with store.locked():
        mode = store.add(mode)
    print(f"Learned {mode.id} ({mode.name}), version {mode.version}, from {mode.frames} frames on {mode.device}.")
    print(
        "Held-out errors: " + ", ".join(f"{name} {mode.errors[name]:.4g}" for name in ("network", "last_value", "mean"))
    )


def predict(arguments: Namespace, settings: Settings) -> None:
    records, pool = _read(arguments.file, settings), Store(settings.state_dir).load()
    spare(arguments.file, arguments.out)
    forecasts = api.predict(records, pool, settings=settings, progress=_Bar("forecasting", "runs"))
    with closing(FileSink({Forecast: arguments.out}, append=False)) as sink:
        sink.send(forecasts)
    served = Counter(forecast.mode_name or forecast.mode or "the linear fallback" for forecast in forecasts)
    print(f"{len(forecasts)} forecasts: " + ", ".join(f"{count} by {name}" for name, count in served.most_common()))


def _read(path: Path, settings: Settings) -> Iterator[Record]:
    records = files.read(path, settings.input)
    if not sys.stderr.isatty():
        return records
    lines = None
    if path.suffix.lower() in JSON_LINES and path.is_file() and settings.input.format == "native":
        with path.open("rb") as file:
            lines = sum(1 for _ in file)
    return iter(tqdm(records, path.name, lines, unit=" records", leave=False))


class _Bar:
    """Progress as a bar that lasts for one piece of work."""

    def __init__(self, label: str, unit: str) -> None:
        self._label, self._unit = label, unit
        self._bar: tqdm[NoReturn] | None = None

    def __call__(self, done: int, total: int) -> None:
        if self._bar is None:
            self._bar = tqdm(desc=self._label, total=total, unit=f" {self._unit}", disable=None, leave=False)
        self._bar.update(done - self._bar.n)
        if done == total:
            self._bar.close()
            self._bar = None
