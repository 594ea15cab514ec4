"""Everything that the engine remembers about one stream, and what happens to it at each tick."""

import math
from collections.abc import Callable

from msgode.daemon.decision import Change, Decision, Phase
from msgode.daemon.episode import Episode
from msgode.daemon.forecasts import forecast_of, window_of
from msgode.daemon.settings import WindowSettings
from msgode.model import signature
from msgode.model.forecaster import NETWORK, Forecaster, Score
from msgode.model.mode import Mode, same_step
from msgode.model.pool import Trial
from msgode.model.signature import Signature
from msgode.model.window import Floats, Window
from msgode.streams.framing import WARM_UP, Cadence, Framer, Tick
from msgode.streams.records import Event, EventKind, Evidence, Forecast, stable_id


class Stream:
    """The engine calls `absorb`, then perhaps `weigh`, then `forecast`, and collects `events`."""

    tick: Tick
    past: Window
    """The context at the latest tick."""

    def __init__(self, name: str, window: WindowSettings, shelve: Callable[[Episode], None]) -> None:
        self.name = name
        self.framer = Framer(Cadence(window.fixed_step, window.context, min(window.context, WARM_UP), window.stride))
        self.decision = Decision(window.context)
        self.episode: Episode | None = None
        self.events: list[Event] = []
        self.heard = 0.0
        """When it last had an observation, on the engine's caller's clock."""
        self._window, self._shelve = window, shelve
        self._forecaster: Forecaster | None = None
        self._run_start = self._change_start = 0.0

    def absorb(self, tick: Tick, capacity: int) -> Score | None:
        """Score the new frames, look for drift in them, and keep up to `capacity` frames for training."""
        window = window_of(tick)
        new, began = window[-tick.new :], tick.t - (tick.new - 1) * window.step
        if self._forecaster and not _same_shape(window, self.past):
            self.end_episode(0)
            self._forecaster = None
        if not self._forecaster or window.nodes != self.past.nodes:
            self._forecaster = Forecaster(len(window.nodes), window.features, self._window.horizon)
        if tick.restarted:
            self._forecaster.restart()
            self._run_start = self._change_start = began
        self.tick, self.past = tick, window[-self._window.context :]
        score = self._forecaster.observe(new.values)

        decision = self.decision
        decision.advance(tick.new)
        if (mode := decision.mode) and not mode.fits(window):
            decision.enter(None)
            decision.age = tick.new
            self._note_change()
            self.announce(Change(EventKind.DRIFT, None, mode.id, "the stream's nodes or step changed", {}))
        if not self.episode:
            self.episode = Episode(self.name, window, began)
        self.episode.add(new, restarted=tick.restarted, capacity=capacity)
        self._watch(self.episode, score)
        return score

    def trial_window(self) -> Window:
        """The context, without anything from before the last suspected change."""
        return self.past[-self.decision.age :]

    def weigh(self, trial: Trial | None) -> None:
        before = self.decision.phase
        for change in self.decision.weigh(trial):
            self.announce(change)
        if before is Phase.SETTLED and self.decision.phase is Phase.DOUBTING:
            self._note_change()

    def adopt(self, mode: Mode, excess: float = 0.0) -> None:
        """Take the mode that a challenge found for this stream's data, which therefore needs no other."""
        self.decision.enter(mode, excess)
        self.end_episode(self.episode.held if self.episode else 0)

    def forecast(self, network: Floats | None) -> Forecast | None:
        assert self._forecaster
        mode = self.decision.mode
        bands = self._forecaster.forecast(self.past.values, mode, network)
        return forecast_of(self.name, self.tick, self._window.context, mode, *bands)

    def announce(self, change: Change, start: float | None = None) -> None:
        tick = self.tick
        errors = {name: error for name, error in change.errors.items() if math.isfinite(error)}
        start = self._change_start if start is None else start
        id = stable_id(self.name, tick.run, tick.t, change.kind.value, change.mode, start)
        evidence = Evidence(change.reason, errors, start)
        self.events.append(Event(id, self.name, tick.run, tick.t, change.kind, change.mode, change.previous, evidence))

    def end_episode(self, spoiled: int) -> None:
        if self.episode:
            self.episode.close(spoiled)
            self._shelve(self.episode)
        self.episode = None

    def _watch(self, episode: Episode, score: Score | None) -> None:
        decision, mode = self.decision, self.decision.mode
        if mode and score and score.modes[-1] is mode:
            misses = score.misses[NETWORK, score.newest].reshape(-1, *episode.shape)
            excess = mode.excess(misses, score.leads[score.newest])
            if decision.watch_error(excess):
                self._note_change()
                return
            episode.note_excess(mode, excess)

        recent = self.past.values[-episode.age :]
        if len(recent) < min(self._window.context, signature.FRAMES // 2) or episode.explained:
            return
        distance = episode.note_motion(Signature.of(recent))
        if distance is not None and decision.watch_motion(distance, self.tick.new, restarts=self.tick.run is not None):
            self._note_change()
            if not mode:
                evidence = {"signature_distance": distance}
                self.announce(Change(EventKind.DRIFT, None, None, "the stream moves differently", evidence))

    def _note_change(self) -> None:
        """Keep training data from spanning a change that began `decision.age` frames ago."""
        age = self.decision.age
        self._change_start = max(self.tick.t - age * self.past.step, self._run_start)
        self.end_episode(age + signature.FRAMES // 2)


def _same_shape(one: Window, other: Window) -> bool:
    return one.values.shape[1:] == other.values.shape[1:] and same_step(one.step, other.step)
