"""Which known mode a stream is in, if any.

    SEARCHING --- a mode fits: switched ----------------------------> SETTLED
    SEARCHING --- the stream moves differently: drift --------------> SEARCHING
    SETTLED ----- error or motion changes, or a rival is better ----> DOUBTING
    DOUBTING ---- the mode still serves: no event ------------------> SETTLED
    DOUBTING ---- another mode fits: drift, switched ---------------> SETTLED
    DOUBTING ---- none fits: drift ---------------------------------> SEARCHING

Nothing here says that a regime is new. Only a challenger can show that, by beating every known mode.
"""

import math
from collections import deque
from dataclasses import dataclass
from enum import Enum, auto

from msgode.daemon.drift import Detector
from msgode.model import signature
from msgode.model.mode import Mode
from msgode.model.pool import Choice, Trial, choose
from msgode.model.window import Floats
from msgode.streams.records import EventKind

POOLED = 4
ENOUGH = 3
ROUTINE_FRAMES = 100
# A mode that is still the best gets this many frames, times its spread, to return to its usual error.
PATIENCE_FRAMES = 250
# The present mode stays until a rival's error is lower by this factor.
HYSTERESIS = 1.4


class Phase(Enum):
    SEARCHING = auto()
    SETTLED = auto()
    DOUBTING = auto()


@dataclass(frozen=True, slots=True)
class Change:
    kind: EventKind
    mode: str | None
    previous: str | None
    reason: str
    errors: dict[str, float]


class Decision:
    def __init__(self, context: int) -> None:
        self.mode: Mode | None = None
        self.phase = Phase.SEARCHING
        self.age = 0
        """Frames since the last suspected change."""
        self._context = context
        self._detector, self._motion = Detector(), Detector()
        self._trials: deque[Trial] = deque(maxlen=POOLED)
        self._since_trial = 0
        self._habit = 0.0
        """The mode's recent excess error on this stream, which may differ from that on its own data."""

    def advance(self, frames: int) -> None:
        self.age += frames
        self._since_trial += frames

    def watch_error(self, excess: Floats) -> bool:
        """Take the log of each new frame's error over the mode's usual error. Returns whether to suspect a change."""
        assert self.mode
        if self.phase is not Phase.SETTLED:
            return False
        values = excess.tolist()
        if (age := self._detector.update(value / self.mode.spread for value in values)) is not None:
            self._doubt(age)
            return True
        for value in values:
            if value == value:
                self._habit += (value - self._habit) / 1000
        return False

    def watch_motion(self, distance: float, frames: int, *, restarts: bool) -> bool:
        """Take the distance of the newest frames' signature from the episode's. Returns whether to suspect a change.

        This is for frames that no mode explains, whose error may be as odd before a change as after it. A stream that
        `restarts` begins each run from other conditions, so more is asked of a change.
        """
        age = self._motion.update([math.log(distance + 0.3) / (0.33 if restarts else 0.25)] * frames)
        if age is None:
            return False
        self._motion = Detector()
        if self.mode:
            self._doubt(age)
        else:
            self.enter(None)
        self.age = age + signature.FRAMES // 2
        return True

    def wants_trial(self) -> bool:
        """Trials are frequent after a change, and thin out when they keep giving the same answer."""
        if self.age < min(self._context, 20):
            return False
        if self.phase is Phase.SETTLED:
            return self._since_trial >= ROUTINE_FRAMES
        return self._since_trial >= max(min(self._context // 5, 10), min(self.age // 20, ROUTINE_FRAMES // 2))

    def weigh(self, trial: Trial | None) -> list[Change]:
        """Take the outcome of a selection on the newest window."""
        self._since_trial = 0
        if not trial:
            return []
        if self.phase is Phase.SETTLED:
            if (choice := choose([trial])) and not self._competitive(choice) and _fits(choice):
                self._doubt(self._context)
            return []
        if self._trials and self._trials[-1].modes != trial.modes:
            self._trials.clear()
        self._trials.append(trial)
        if len(self._trials) < ENOUGH or not (choice := choose(self._trials)):
            return []

        previous = self.mode.id if self.mode else None
        errors = dict(zip((mode.id for mode in choice.trial.modes), choice.trial.errors.tolist(), strict=True))
        errors["last_value"] = choice.trial.last_value
        changes = []
        if self.mode:
            own = Choice(self.mode, choice.trial)
            if self._competitive(choice) and self._familiar(own):
                self.enter(self.mode, self._habit)
                return []
            if self._competitive(choice) and self._excusable(own):
                return []
            changes.append(Change(EventKind.DRIFT, None, previous, "the mode no longer has its usual error", errors))
            self.mode, self.phase, self._motion = None, Phase.SEARCHING, Detector()
        if _fits(choice):
            self.enter(choice.mode)
            reason = "it has the lowest selection error, and about its usual one"
            changes.append(Change(EventKind.SWITCHED, choice.mode.id, previous, reason, errors))
        return changes

    def enter(self, mode: Mode | None, habit: float = 0.0) -> None:
        """Settle in `mode`, expecting the excess error `habit`, or with None start searching."""
        self._habit = habit
        self.mode, self.phase = mode, Phase.SETTLED if mode else Phase.SEARCHING
        self._detector = Detector(habit / mode.spread if mode else None)
        self._motion = Detector()
        self._trials.clear()

    def _doubt(self, age: int) -> None:
        self.phase, self.age, self._since_trial = Phase.DOUBTING, age, ROUTINE_FRAMES

    def _competitive(self, choice: Choice) -> bool:
        return self.mode in choice.trial.modes and Choice(self.mode, choice.trial).error <= HYSTERESIS * choice.error

    def _excusable(self, own: Choice) -> bool:
        """A mode whose error always swings, as with collisions, may be no better than the last value for a while."""
        bar = 0.8 if own.mode.spread < 0.6 else 1.5
        return own.error < bar * own.trial.last_value and self.age < PATIENCE_FRAMES * own.mode.spread

    def _familiar(self, own: Choice) -> bool:
        return min(abs(own.excess), abs(own.excess - self._habit)) <= 3 * own.mode.spread


def _fits(choice: Choice) -> bool:
    """An error far below the usual is as telling as one far above: a wild mode forecasts any calm regime well."""
    return abs(choice.excess) <= 2 * choice.mode.spread and choice.error <= 1.1 * choice.trial.last_value
