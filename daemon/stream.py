"""Everything that the engine remembers about one stream, and what happens to it at each tick."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from msgspec import Struct

from msgode.daemon.decision import Decision, Move, Phase
from msgode.daemon.episode import Episode, Moment, Piece
from msgode.daemon.forecasts import event_of, forecast_of, window_of
from msgode.daemon.settings import WindowSettings
from msgode.model.familiarity import Oddness
from msgode.model.faults import StuckChannels
from msgode.model.forecaster import NETWORK, Forecaster, Score
from msgode.model.missing import mean_seen
from msgode.model.mode import Mode, same_step
from msgode.model.pool import Pool, Trial
from msgode.model.signature import signature
from msgode.model.window import Floats, Window, join
from msgode.streams.framing import Framer, SavedFramer, Tick
from msgode.streams.records import Event, EventKind, Evidence, Forecast

PIECE_FRAMES = 10
# An episode is searched for a hidden change once in so many pieces.
SEARCH_PIECES = 12


@dataclass(frozen=True, slots=True)
class Room:
    """A stream's share of the engine's memory."""

    frames: int
    """Kept for training."""
    partner_bytes: int


class SavedStream(Struct):
    """What a stream needs to go on with no gap. Its linear forecasters and training data are too large to be in it."""

    framer: SavedFramer
    waiting: bool
    mode: str | None
    age: int
    roster: tuple[str, ...]
    run_frames: int
    pause: float


class Stream:
    """The engine calls `absorb`, then perhaps `weigh`, then `forecast`, and collects `events`."""

    tick: Tick
    past: Window
    """The context at the latest tick, without stuck readings."""
    _forecaster: Forecaster
    _faults: StuckChannels

    def __init__(self, name: str, window: WindowSettings, shelve: Callable[[Episode], None]) -> None:
        self.name = name
        self.framer = Framer(window.cadence)
        self.decision = Decision(window.context)
        self.mode: Mode | None = None
        self.episode: Episode | None = None
        self.events: list[Event] = []
        self.latest: tuple[Tick, Forecast | None] | None = None
        self.heard = 0.0
        """When it last had an observation, on the engine's caller's clock."""
        self.pause = 0.0
        """The longest that it has lately been silent."""
        self._resumed: SavedStream | None = None
        """Until its first tick."""
        self._window, self._shelve = window, shelve
        self._room = Room(1, 0)
        self._nodes: tuple[str, ...] = ()
        self._roster: tuple[str, ...] = ()
        """Its nodes, with any whose sensors seem to be missing."""
        self._block: list[tuple[Window, Floats]] = []
        """Frames too few to make a piece yet, and the mode's excess error on each."""
        self._broken, self._run_frames = True, 0
        self._start = Moment(None, 0.0)
        """Of the latest change."""
        self._announced = True
        """Whether the present episode began with the stream or with a `drift` event."""

    def saved(self) -> SavedStream:
        mode, age = (self._resumed.mode, self._resumed.age) if self._resumed else (self.mode_id, self.decision.age)
        return SavedStream(
            self.framer.saved(), self.framer.waiting, mode, age, self._roster, self._run_frames, self.pause
        )

    def resume(self, saved: SavedStream) -> None:
        """Raises ValueError."""
        self.framer.resume(saved.framer)
        self._resumed, self._roster, self._run_frames, self.pause = saved, saved.roster, saved.run_frames, saved.pause

    def absorb(self, tick: Tick, pool: Pool, room: Room) -> Score | None:
        """Score the new frames, look for drift in them, and keep them for training."""
        first = not self.ticked
        if tick.restarted or tick.frames.nodes != self._nodes:
            self._nodes, self._roster = tick.frames.nodes, pool.roster(window_of(tick), self._roster)
        if tick.frames.nodes != self._roster:
            tick = replace(tick, frames=tick.frames.padded(self._roster))
        window, self._room = window_of(tick), room
        reshaped = first or window.nodes != self.past.nodes or not _same_shape(window, self.past)
        if reshaped or tick.restarted:
            self._block, self._broken = [], True
        self.tick, resumed, self._resumed = tick, self._resumed, None
        if resumed:
            self.mode = pool.heir(resumed.mode or "")
            self.decision.enter(self.mode_id, resumed.age)
            self._announced = False
        if reshaped:
            self._reshape(window)
        if tick.restarted:
            self._forecaster.restart()
        self._run_frames = tick.new + (0 if tick.restarted else self._run_frames)

        if resumed and len(window) > tick.new:
            self._rehearse(window[: -tick.new], pool)
        self._faults.observe(window.values[-tick.new :], restarted=tick.restarted)
        sure = self.decision.phase is not Phase.DOUBTING
        score = self._forecaster.observe(window.values[-tick.new :], room.partner_bytes, sure=sure)
        window = self._faults.hidden(window)
        self.past = window[-self._window.context :]
        self.decision.advance(tick.new)
        score = None if resumed else score
        self._block.append((window[-tick.new :], self._excess(score)))
        if sum(len(frames) for frames, _ in self._block) >= PIECE_FRAMES or not tick.due:
            self._watch()
        return score

    def trial_window(self) -> Window:
        """The context, without anything from before the last suspected change."""
        return self.past[-self.decision.age :]

    def weigh(self, trial: Trial | None, costs: Mapping[str, float], pool: Pool) -> None:
        if (move := self.decision.weigh(costs)) and trial:
            errors = dict(zip((mode.id for mode in trial.modes), trial.errors.tolist(), strict=True))
            reason = "another mode fits better" if move.mode else "the mode no longer has its usual error or motion"
            self._move(move, pool.get(move.mode or ""), reason, errors | {"last_value": trial.last_value})

    def own_up(self, reason: str, errors: Mapping[str, float]) -> None:
        """A new mode has shown that the stream changed when its episode began. Say so, if that is news."""
        if self.episode and self.mode and not self._announced:
            self._start, self._announced = self.episode.start, True
            self.announce(EventKind.DRIFT, None, reason, errors)

    def adopt(self, mode: Mode) -> None:
        """Take the mode that a job found for this stream's episode, whose frames are therefore that mode's."""
        self.renew(mode)
        if self.episode:
            self.episode.vouch()
        self._announced = False

    def renew(self, mode: Mode) -> None:
        """Go on with another version of the stream's mode, or with the mode that takes its place."""
        if not self.mode or self.mode.id != mode.id:
            self._forecaster.enter(mode.id)
        if self.episode:
            self.episode.mode = mode
        if self.decision.mode != mode.id:
            self.decision.enter(mode.id, self.decision.age)
        self.mode = mode

    def inherit(self, heir: Mode | None) -> None:
        """A user or another replica has changed the stream's mode, merged it into `heir`, or deleted it."""
        if not (heir and heir.fits(self.past)):
            self.decision.enter(None, self._window.context)
            self._start = self._moment(1)
            self._move(Move(None, True, 0), None, "a user removed its mode", {})
            return
        if heir.id != self.mode_id:
            self.announce(EventKind.MERGED, heir.id, "a user or another replica merged them", {})
        self.renew(heir)

    def forecast(self, network: Floats | None) -> Forecast | None:
        context = self._window.context
        past = self.tick.frames.values[-context:]
        if network is not None:
            network = self._faults.blanked(network)
        bands = self._forecaster.forecast(past, self.mode, network)
        self.latest = self.tick, forecast_of(self.name, self.tick, context, self.mode, *bands)
        return self.latest[1]

    def announce(
        self,
        kind: EventKind,
        mode: str | None,
        reason: str,
        errors: Mapping[str, float],
        start: Moment | None = None,
        previous: str | None = None,
    ) -> None:
        start = start or self._start
        evidence = Evidence(reason, {name: e for name, e in errors.items() if math.isfinite(e)}, start.t, start.run)
        self.events.append(event_of(self.name, self.tick, kind, mode, previous or self.mode_id, evidence))

    @property
    def ticked(self) -> bool:
        return bool(self._nodes)

    @property
    def mode_id(self) -> str | None:
        return self.mode.id if self.mode else None

    def close(self) -> None:
        self._restart_episode(0, None)

    def _reshape(self, window: Window) -> None:
        self._forecaster = Forecaster(len(window.nodes), window.features, self._window.horizon)
        self._faults = StuckChannels(window.values.shape[1:])
        self._restart_episode(0, None)
        self._start = self._moment(self.tick.new)
        if self.mode and not self.mode.fits(window):
            self.announce(EventKind.DRIFT, None, "the stream's nodes or step changed", {})
            self.decision.enter(None)
            self.mode = None
        self._forecaster.enter(self.mode_id)

    def _rehearse(self, past: Window, pool: Pool) -> None:
        """Learn from the saved frames and forecast from them, so that the blend has errors to go by at once."""
        self._faults.observe(past.values, restarted=True)
        self._forecaster.observe(past.values)
        past = past[-self._window.context :]
        network = pool.forecast([self.mode], [past], self._window.horizon)[0] if self.mode else None
        self._forecaster.forecast(past.values, self.mode, network)

    def _excess(self, score: Score | None) -> Floats:
        if not (self.mode and score and score.mode and score.mode.id == self.mode.id):
            return np.empty(0)
        misses = score.misses[NETWORK, score.newest].reshape(-1, *self._faults.stuck.shape)
        return self.mode.excess(self._faults.blanked(misses), int(score.leads[score.newest.start]))

    def _watch(self) -> None:
        """Make a piece of the waiting frames, and give the detectors its oddness."""
        frames, excess = join([own for own, _ in self._block]), np.concatenate([own for _, own in self._block])
        motion, episode = signature(self.past.values), self.episode
        watched = math.nan, math.nan
        if self.mode:
            watched = Oddness.of(self.mode, mean_seen(excess), self.past, motion)
        elif episode:
            watched = math.nan, episode.motion_oddness(motion)
        self._block, broken, self._broken = [], self._broken, not self._faults.moving(len(self.past))
        if not self._broken:
            self._keep(Piece(frames, self._moment(len(frames)), broken, motion, watched[0]))

        settled = self.decision.phase is Phase.SETTLED
        if move := self.decision.watch(*watched, len(frames), self._run_frames):
            self._move(move, None, "the stream moves differently", {"motion": watched[1]})
        elif settled and self.decision.phase is Phase.DOUBTING:
            self._forecaster.doubt()
        elif self.episode and not self.episode.pieces % SEARCH_PIECES and (age := self.episode.hidden_change()):
            self._divide(age)

    def _divide(self, age: int) -> None:
        """Act on a hidden change. While a mode still serves, it is no news unless a challenger wins on it."""
        if self.mode:
            self._restart_episode(age, self.mode)
            self._announced = False
        else:
            self.decision.enter(None, age)
            self._move(Move(None, True, age), None, "the stream has moved differently for a while", {})

    def _move(self, move: Move, mode: Mode | None, reason: str, errors: Mapping[str, float]) -> None:
        self._start = self._restart_episode(move.age, mode) or self._start
        if move.drifted:
            self.announce(EventKind.DRIFT, None, reason, errors)
        if mode:
            self.announce(EventKind.SWITCHED, mode.id, "it is at home here, and no mode forecasts better", errors)
        self.mode, self._announced = mode, True
        self._forecaster.enter(move.mode, move.age)

    def _restart_episode(self, age: int, mode: Mode | None) -> Moment | None:
        """Keep training data from spanning a change that began `age` frames ago. Returns when that was."""
        if not (old := self.episode):
            return None
        start, later = old.end(age)
        self._shelve(old)
        self.episode = None
        for piece in later:
            self._keep(piece if mode is old.mode else replace(piece, oddness=math.nan))
        if new := self.episode:
            new.mode, new.start = mode, start or new.start
        return start

    def _keep(self, piece: Piece) -> None:
        self.episode = self.episode or Episode(self.name, self.mode, piece)
        self.episode.add(piece, self._room.frames)

    def _moment(self, age: int) -> Moment:
        return Moment(self.tick.run, self.tick.t - (age - 1) * self.tick.frames.step)


def _same_shape(one: Window, other: Window) -> bool:
    return one.features == other.features and same_step(one.step, other.step)
