"""Turns one stream's observations into ticks: the moments at which new frames are handed on.

While every frame of a run has come as one observation, that closes it. Otherwise it closes when every known node has
reported, when a later frame begins, or when `close` is called. History starts afresh with a new run, after a gap longer
than the context, and when the clock, the rate or the nodes' widths have changed for good. One odd timestamp never
restarts it.
"""

from collections import Counter, deque
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from msgode.streams.grid import Frames, Grid, SavedGrid
from msgode.streams.meter import StepMeter
from msgode.streams.records import (
    MAX_CHANNELS,
    Irregularity,
    Links,
    Observation,
    Reason,
    Rejection,
    UnfitError,
    check_size,
)
from msgode.streams.strays import Strays

WARM_UP = 20
# So many frames of misfits in a row mean that the stream has changed, not that the records are bad. It takes more if
# most of its nodes have no part in them.
PERSISTENCE, PATIENCE = 5, 50
# A new rate must hold for so many frames, and differ by this factor.
RATE_FRAMES, RATE_FACTOR = 40, 1.25
_MAX_REPEATS = 1_000
# A saved observation keeps its record's bytes, which only a rejection needs, if they are this few.
_SAVED_BYTES = 1024


class Cadence(Struct, frozen=True):
    step: float | None
    """None measures it."""
    context: int
    first: int
    """Frames before a run's first forecast."""
    stride: int


@dataclass(frozen=True, slots=True)
class Tick:
    run: str | None
    t: float
    """The time of the newest observation."""
    frames: Frames
    """The new frames, and as many before them as the context needs."""
    new: int
    restarted: bool
    """The new frames do not follow those of the last tick."""
    due: bool
    """A forecast is due. Otherwise these are the last frames of a history."""
    arrived: int | None = None
    """The Kafka timestamp of the last record in it."""


class SavedFramer(Struct):
    """Doubts about the rate and the clock are left out. They build up again within a few frames."""

    fixed_step: float | None
    step: float | None
    measuring: bool
    pending: list[Observation]
    grid: SavedGrid | None
    run: str | None
    links: Links | None
    t: float
    handed: int
    due: int


class Framer:
    """Put observations into `queue` and call `advance` until it returns None. Bad ones go to `rejected`."""

    def __init__(self, cadence: Cadence) -> None:
        self.queue: deque[Observation] = deque()
        self.rejected: list[Rejection] = []
        self.noted: Counter[Irregularity] = Counter()
        self._cadence = cadence
        self._step = cadence.step
        self._meter = None if cadence.step else StepMeter()
        self._measured: list[Observation] = []
        self._repeats = 0
        self._muted = 0
        """Observations still to come that the step was measured on. A forecast before them would know of them."""
        self._grid: Grid | None = None
        self._run: str | None = None
        self._links: Links | None = None
        self._leapt: list[Observation] = []
        self._leaps: Strays | None = None
        self._misfits: Strays | None = None
        self._watch: StepMeter | None = None
        """Measures the step again, while it is in doubt."""
        self._t = 0.0
        self._handed = self._due = 0
        self._arrived: int | None = None

    def saved(self) -> SavedFramer:
        pending = [
            own if len(own.origin.value) <= _SAVED_BYTES else replace(own, origin=replace(own.origin, value=b""))
            for own in (*self._measured, *self._leapt, *self.queue)
        ]
        grid = self._grid.saved() if self._grid else None
        position = self._run, self._links, self._t, self._handed, self._due
        return SavedFramer(self._cadence.step, self._step, bool(self._meter), pending, grid, *position)

    def resume(self, saved: SavedFramer) -> None:
        """Go on from there, unless `window.step` has changed. Raises ValueError."""
        if saved.fixed_step != self._cadence.step:
            return
        self._grid = Grid.of(saved.grid, self.noted) if saved.grid else None
        self._step, self._meter = saved.step, StepMeter() if saved.measuring else None
        self._run, self._links, self._t, self._handed = saved.run, saved.links, saved.t, saved.handed
        # The stride may have changed.
        self._due = min(saved.due, saved.handed + self._cadence.stride) if saved.handed else self._cadence.first
        self.queue.extend(saved.pending)

    @property
    def span(self) -> float:
        """The context, in the stream's seconds."""
        return self._cadence.context * (self._step or 0)

    @property
    def waiting(self) -> bool:
        """A forecast is due as soon as the newest frame closes."""
        return self._grid is not None and self._grid.frames >= self._due and not self._muted

    def advance(self) -> Tick | None:
        while self.queue:
            try:
                if self._meter:
                    self._measure(self._meter)
                elif tick := self._place():
                    return tick
            except UnfitError as error:
                self.rejected.append(Rejection(error.reason, str(error), self._pop().origin))
        return None

    def close(self) -> Tick | None:
        """Stop waiting for the newest frame's missing nodes."""
        return self._tick() if self.waiting else None

    def finish(self) -> Tick | None:
        """End this history, and hand on what is left of it."""
        self._reject_leaps()
        tick = self._tick() if self._grid and self._grid.frames > self._handed else None
        self._grid = self._misfits = self._watch = None
        return tick

    def stop_measuring(self) -> None:
        """Take the step that the observations so far show, if they show one, and queue them again."""
        if self._meter and (step := self._meter.step()):
            if not self._step or abs(step / self._step - 1) > 0.05:
                self._step = step
            self.queue.extendleft(reversed(self._measured))
            self._meter, self._muted, self._measured, self._repeats = None, len(self._measured), [], 0

    def _measure(self, meter: StepMeter) -> None:
        observation = self.queue[0]
        if not observation.nodes and observation.edges is None:
            self.queue.popleft()
            return
        _check_alone(observation)
        meter.check(observation)
        self._repeats = 0 if meter.add(observation) else self._repeats + 1
        if self._repeats > _MAX_REPEATS:
            raise UnfitError(Reason.BAD_TIME, "t does not advance, so it is stuck or too coarse to measure a step")
        self._measured.append(self.queue.popleft())
        if meter.has_seen(self._cadence.first):
            self.stop_measuring()

    def _place(self) -> Tick | None:
        """Take the first queued observation, unless a tick must come before it."""
        observation, grid = self.queue[0], self._grid
        if not grid or (observation.edges and observation.edges is not self._links) or not observation.nodes:
            _check_alone(observation)
        if observation.run != self._run:
            if grid:
                return self.finish()
            self._run, self._links = observation.run, None
        if not observation.nodes:
            if grid:
                grid.link(observation.edges)
            self._accept()
            return None
        if not grid:
            assert self._step
            grid = self._grid = Grid(self._step, observation.t, self._links, self.noted)
            self._handed, self._due, self._t = 0, self._cadence.first, observation.t

        ahead = grid.frames_to(observation.t)
        if ahead > self._cadence.context:
            return self._after_leap(grid, observation)
        if self._leapt:
            self._reject_leaps()
        try:
            if not (grid.holds(ahead) or (not self._handed and -ahead < self._cadence.context)):
                raise UnfitError(Reason.LATE, f"t is {-ahead} frames behind the stream's newest, {self._t!r}")
            grid.roster.check(observation)
        except UnfitError as error:
            if not self._moved_on(grid, observation, error.reason):
                raise
            return self.finish()
        if ahead > 0 and self.waiting:
            return self._tick()
        if (grid.uneven > 3 or self._watch) and self._rate_changed(grid, observation):
            return self._restart(Irregularity.RATE_CHANGE)
        grid.add(observation, ahead)
        self._t, self._misfits = max(self._t, observation.t), None
        self._accept()
        return self._tick() if self.waiting and grid.complete else None

    def _pop(self) -> Observation:
        self._muted -= self._muted > 0
        return self.queue.popleft()

    def _accept(self) -> None:
        observation = self._pop()
        self._arrived = observation.origin.timestamp
        if observation.edges is not None:
            self._links = observation.edges

    def _moved_on(self, grid: Grid, observation: Observation, reason: Reason) -> bool:
        """Whether to believe a misfit and not the history, which a lone first frame never outweighs."""
        if reason is Reason.TOO_LARGE:
            return False
        self._misfits = self._misfits or Strays(grid.step, len(grid.roster.columns))
        self._misfits.add(observation)
        moved = self._misfits.convincing(PERSISTENCE, PATIENCE)
        if reason is Reason.LATE and (moved := moved or grid.frames == 1):
            self.noted[Irregularity.CLOCK_JUMP] += 1
        return moved

    def _rate_changed(self, grid: Grid, observation: Observation) -> bool:
        if self._cadence.step or self._muted:
            grid.uneven = 0
            return False
        self._watch = self._watch or StepMeter()
        self._watch.add(observation)
        if self._watch.rounds < RATE_FRAMES:
            return False
        step, self._watch, grid.uneven = self._watch.steady_step(), None, 0
        return step is not None and not 1 / RATE_FACTOR < step / grid.step < RATE_FACTOR

    def _after_leap(self, grid: Grid, observation: Observation) -> Tick | None:
        """Hold observations from far ahead until the next ones show whether the stream went there too."""
        context = self._cadence.context
        if self._leapt and (observation.t < self._leapt[0].t - context * grid.step or self._leapt[2 * MAX_CHANNELS :]):
            self._reject_leaps()
        self._leaps = self._leaps or Strays(grid.step, len(grid.roster.columns))
        self._leaps.add(observation)
        if not self._leaps.convincing(2, min(PATIENCE, context)):
            self._leapt.append(self._pop())
            return None
        self.queue.extendleft(reversed(self._leapt))
        self._muted += len(self._leapt) * (self._muted > 0)
        self._leapt = []
        return self._restart(Irregularity.CLOCK_JUMP)

    def _reject_leaps(self) -> None:
        for leap in self._leapt:
            detail = f"t leapt from {self._t!r} to {leap.t!r} and the stream did not follow"
            self.rejected.append(Rejection(Reason.BAD_TIME, detail, leap.origin))
        self._leapt, self._leaps = [], None

    def _restart(self, cause: Irregularity) -> Tick | None:
        self.noted[cause] += 1
        if not self._cadence.step and not self._muted:
            self._meter = StepMeter()
        return self.finish()

    def _tick(self) -> Tick:
        assert self._grid
        frames, stride = self._grid.frames, self._cadence.stride
        held = self._grid.take(self._cadence.context)
        tick = Tick(self._run, self._t, held, frames - self._handed, not self._handed, self.waiting, self._arrived)
        self._handed = frames
        self._due += ((frames - self._due) // stride + 1) * stride
        return tick


def _check_alone(observation: Observation) -> None:
    nodes = observation.nodes
    check_size(len(nodes), max(map(len, nodes.values()), default=0), len(observation.edges or ()))
