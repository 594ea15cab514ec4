"""Plays a scenario through the engine, and holds what it published against the labels."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from benchmarks.unlabelled.scenarios import STEP, Streams, Stretch, observations
from msgode.daemon.compute import recipe_of
from msgode.daemon.engine import Result
from msgode.daemon.replay import replay
from msgode.daemon.scorecard import FORECASTERS
from msgode.daemon.settings import Settings
from msgode.model.learning import learn
from msgode.model.missing import observed_mean
from msgode.model.pool import Pool
from msgode.model.window import Floats
from msgode.streams.records import Event, EventKind, Forecast

# Coverage is also measured on the forecasts made within so many frames of a change.
JUST_AFTER = 100


@dataclass
class _Said:
    """A forecast, made `at` frames into `stretch` and `since` frames into a visit to its system."""

    mode: str | None
    stretch: Stretch
    at: int
    visit: tuple[int, int]
    since: int
    hits: Floats


class Audit:
    def __init__(self, streams: Streams, settings: Settings) -> None:
        self._streams, self._settings = streams, settings
        self._places = [list(_places(stretches)) for stretches in streams]
        self.said: list[_Said] = []
        self.events: list[tuple[Event, Stretch]] = []
        self._squares: dict[tuple[str, int], Floats] = defaultdict(lambda: np.zeros(1))
        self.summary = replay(observations(streams), settings, Pool(), self._note)

    def _place(self, stream: str, t: float) -> tuple[Stretch, int, int, int]:
        return self._places[int(stream)][round(t / STEP)]

    def _note(self, result: Result) -> None:
        for stream, tick, score in result.ticks:
            stretch, *_, since = self._place(stream, tick.t)
            if score:
                # Like the labelled modes, the product is not scored on forecasts that reach across a change.
                made = since - tick.new - score.leads + np.concatenate([np.arange(n) for n in _lengths(score.leads)])
                misses = score.misses[list(FORECASTERS.values())][:, made > self._settings.window.context // 2]
                squares = (misses**2).reshape(len(FORECASTERS), -1, stretch.values.shape[2])
                sums = np.concatenate([np.nansum(squares, 1), np.isfinite(squares[:1]).sum(1)])
                self._squares[stretch.system, stretch.lap] = self._squares[stretch.system, stretch.lap] + sums
        for output in result.outputs:
            if isinstance(output, Event):
                self.events.append((output, self._place(output.stream, output.t)[0]))
            elif isinstance(output, Forecast):
                stretch, at, visit, since = self._place(output.stream, output.t)
                self.said.append(
                    _Said(output.mode, stretch, at, (int(output.stream), visit), since, self._hits(output))
                )

    def _hits(self, forecast: Forecast) -> Floats:
        """How many later values of the run lay in the interval, and how many there were."""
        places, now, rows = self._places[int(forecast.stream)], round(forecast.t / STEP), []
        for stretch, at, *_ in filter(None, places[now + 1 : now + 1 + len(forecast.times)]):
            if stretch.restarts and not at:
                break
            rows.append(stretch.values[at, [int(name[1:]) for name in forecast.nodes]])
        if not rows:
            return np.zeros(2)
        lower, upper = (np.stack([getattr(n, side) for n in forecast.nodes.values()], 1) for side in ("lower", "upper"))
        truth = np.stack(rows)
        return np.array([((lower[: len(rows)] <= truth) & (truth <= upper[: len(rows)])).sum(), (truth == truth).sum()])

    def steady(self) -> dict[str, Any]:
        events = Counter(event.event.value for event, _ in self.events)
        errors = {name: self.summary.errors[name] for name in FORECASTERS}
        figures = {"forecasts": len(self.said), "created": events["created"], "drifts": events["drift"]}
        return figures | {"coverage": _coverage(self.said), "events": events} | errors

    def changing(self) -> dict[str, Any]:
        names = self._survivors()
        created = Counter(stretch.lap for event, stretch in self.events if event.event is EventKind.CREATED)
        merged = sum(event.event is EventKind.MERGED and not stretch.lap for event, stretch in self.events)
        second = [said for said in self.said if said.stretch.lap]
        votes = defaultdict(Counter)
        for said in self.said:
            if said.mode:
                votes[said.stretch.system][names[said.mode]] += 1
        # A system's mode is the one that served it most, of those that the first pass made.
        early = {names[e.mode] for e, stretch in self.events if e.event is EventKind.CREATED and not stretch.lap}
        own = {system: max(early, key=count.__getitem__, default=None) for system, count in votes.items()}

        def right(said: _Said) -> bool:
            return said.mode is not None and names[said.mode] == own.get(said.stretch.system)

        visits = defaultdict(list)
        for said in second:
            visits[said.visit].append(said)
        delays = [next((said.since for said in visit if right(said)), np.inf) for visit in visits.values()]
        drifts = Counter(stretch.lap for event, stretch in self.events if event.event is EventKind.DRIFT)
        return {
            "systems": len({said.stretch.system for said in second}),
            "named": len(set(own.values())),
            "modes": created[0] - merged,
            "created_later": created[1],
            "right": float(np.mean([right(said) for said in second])),
            "delay": float(np.median(delays)),
            "drifts_per_change": drifts[1] / len(visits),
            "coverage": _coverage(second),
            "coverage_after_change": _coverage([said for said in second if said.since <= JUST_AFTER]),
            "events": Counter(event.event.value for event, _ in self.events),
        } | self._errors(second)

    def _survivors(self) -> dict[str, str]:
        """Each mode's id after all mergers."""
        names = {event.mode: event.mode for event, _ in self.events if event.mode}
        for event, _ in self.events:
            if event.event is EventKind.MERGED:
                names = {id: event.mode if name == event.previous else name for id, name in names.items()}
        return names

    def _errors(self, second: list[_Said]) -> dict[str, Any]:
        """Second-pass MSE, with each feature scaled by its deviation in that system, averaged over the systems."""
        window, by_system = self._settings.window, {}
        for system in dict.fromkeys(said.stretch.system for said in second):
            stretches = [s for stream in self._streams for s in stream if s.system == system]
            variance = np.concatenate([stretch.values for stretch in stretches]).var((0, 1))
            *sums, count = self._squares[system, 1]
            errors = {name: float((own / count / variance).mean()) for name, own in zip(FORECASTERS, sums, strict=True)}
            mode = learn([s.window() for s in stretches if not s.lap], Pool(), recipe_of(self._settings))
            asked = [said for said in second if said.stretch.system == system and said.since > window.context // 2]
            whole = {id(stretch): stretch.window() for stretch in stretches}
            pasts = [whole[id(said.stretch)][max(said.at + 1 - window.context, 0) : said.at + 1] for said in asked]
            forecasts = Pool().forecast([mode] * len(pasts), pasts, window.horizon)
            truths = [said.stretch.values[said.at + 1 :][: window.horizon] for said in asked]
            misses = np.concatenate([own[: len(truth)] - truth for own, truth in zip(forecasts, truths, strict=True)])
            by_system[system] = errors | {"labelled": float(observed_mean(misses**2 / variance))}
        means = {name: float(np.mean([own[name] for own in by_system.values()])) for name in (*FORECASTERS, "labelled")}
        worst = max(own["forecast"] / own["labelled"] for own in by_system.values())
        ratios = {"over_labelled": means["forecast"] / means["labelled"], "worst_over_labelled": worst}
        return means | ratios | {"by_system": by_system}


def _places(stretches: list[Stretch]) -> Iterator[tuple[Stretch, int, int, int] | None]:
    """For each frame: its stretch, its place there, the number of the visit, and the frames of that visit so far."""
    for visit, (_, group) in enumerate(groupby(stretches, lambda stretch: (stretch.system, stretch.lap))):
        since = 0
        for stretch in group:
            yield from [None] * stretch.skipped
            yield from ((stretch, at, visit, since + at + 1) for at in range(len(stretch.values)))
            since += len(stretch.values)


def _lengths(leads: np.ndarray) -> np.ndarray:
    """How many of the scored frames belong to each forecast in turn."""
    return np.diff([0, *np.flatnonzero(np.diff(leads) != 1) + 1, len(leads)])


def _coverage(said: list[_Said]) -> float:
    inside, count = np.sum([own.hits for own in said], 0)
    return float(inside / count)
