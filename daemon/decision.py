"""Which known mode a stream is in, if any.

    SEARCHING --- a mode leads: switched -----------------------> SETTLED
    SEARCHING --- the stream moves differently: drift ----------> SEARCHING
    SETTLED ----- a detector fires, or a trial is lost ---------> DOUBTING
    DOUBTING ---- nothing leads: no event ----------------------> SETTLED
    DOUBTING ---- another mode leads: drift, switched ----------> SETTLED
    DOUBTING ---- "none of them" leads: drift ------------------> SEARCHING

A trial gives every mode a cost on the newest window. Each alternative to the present state keeps a *lead*: the sum of
what it has gained on that state, trial by trial. The stream moves when a lead is decisive, which one trial never is.

Nothing here says that a regime is new. Only a challenger can show that.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from math import inf

from msgode.daemon.drift import Detector

# Costs and leads are in nats. A mode costs about 1 on its own data. It is taken while it costs less than ENTER, and
# given up for no mode while it costs more than LEAVE. A rival must also cost HYSTERESIS less than the present mode.
ENTER, LEAVE, HYSTERESIS = 3.5, 7.0, 1.0
# Neighbouring windows say much the same, so what the present mode loses on one counts only by this share.
SHARE = 0.25
MOST_GAIN, DECISIVE = 4.5, 8.0
# The lead of a mode that a search keeps refusing sinks slowly to this, and climbs back as slowly.
REFUSED = -8.0
# Frames: the least that a trial needs, and the gaps between trials when something is open and when nothing is.
TRIAL_FRAMES, URGENT, ROUTINE = 20, 10, 100
# One trial in so many is of every mode, whatever the shortlist says.
THOROUGH = 16


class Phase(Enum):
    SEARCHING = auto()
    SETTLED = auto()
    DOUBTING = auto()


@dataclass(frozen=True, slots=True)
class Move:
    mode: str | None
    drifted: bool
    """Whether this is the first news of a change."""
    age: int
    """How many frames ago the change began."""


class Decision:
    def __init__(self, context: int) -> None:
        self._context = context
        self.enter(None)

    def enter(self, mode: str | None, age: int = 0) -> None:
        """Settle in `mode`, or with None start searching."""
        self.mode, self.phase = mode, Phase.SETTLED if mode else Phase.SEARCHING
        self.age = age
        """Frames since the last suspected change."""
        # A doubt costs little, so its detectors are quick. Without a mode, an alarm is an event.
        self._error, self._motion = Detector(3, falls=True), Detector(3 if mode else 9, falls=False)
        self._leads: dict[str | None, float] = {}
        self._trials = self._since_trial = self._quiet = 0

    def advance(self, frames: int) -> None:
        self.age += frames
        self._since_trial += frames

    def watch(self, error: float, motion: float, frames: int, run_frames: float = inf) -> Move | None:
        """Take how odd the newest frames were, in deviations. Either may be NaN. The run is `run_frames` long."""
        by_error, by_motion = self._error.update(error, frames), self._motion.update(motion, frames)
        if not (by_error or by_motion) or self.phase is Phase.DOUBTING:
            return None
        # A signature looks back, so it is late to show a change. One that came near the start of a run came with it.
        age = by_error or (by_motion or 0) + URGENT
        age = int(run_frames) if abs(age - run_frames) <= TRIAL_FRAMES else age
        if self.mode:
            self._doubt(age)
            return None
        self.enter(None, age)
        return Move(None, True, age)

    def wants_trial(self) -> bool:
        """Trials are frequent while something is open, and thin out when they keep giving the same answer."""
        urgent = max(URGENT, min(self.age, self._context) // 5)
        gap = ROUTINE if self.phase is Phase.SETTLED else min(urgent + 4 * self._quiet, ROUTINE // 2)
        return self.age >= min(self._context, TRIAL_FRAMES) and self._since_trial >= max(gap, urgent)

    def wants_all(self, costs: Mapping[str, float]) -> bool:
        """Whether a trial of a few modes is not enough. Only a trial of all of them can ever move the stream."""
        return self._trials % THOROUGH == 2 or max([*self._gains(costs).values(), *self._leads.values(), 0]) > 0

    def weigh(self, costs: Mapping[str, float]) -> Move | None:
        """Take each tried mode's cost on the newest window."""
        self._trials, self._since_trial = self._trials + 1, 0
        gains, floor = self._gains(costs), 0 if self.mode else max(-SHARE * self._trials, REFUSED)
        self._leads = {mode: lead for mode, lead in self._leads.items() if lead < 0 or mode in gains}
        for mode, gain in gains.items():
            lead = self._leads.get(mode, 0)
            self._leads[mode] = max(lead + (SHARE * gain if lead < 0 < gain else gain), floor)
        leader = max(self._leads, key=lambda mode: (self._leads[mode], -costs.get(mode or "", LEAVE)), default=None)
        lead, is_open = self._leads.get(leader, 0), max(gains.values(), default=0) > 0
        if lead >= DECISIVE:
            return self._move(leader)
        if is_open and self._quiet:
            # Whatever leads now has only just begun to.
            self.age = min(self.age, self._context)
        self._quiet = 0 if is_open or lead > 0 else self._quiet + 1
        if self.phase is Phase.SETTLED and lead > 0:
            self._doubt(self._context)
        elif self.phase is Phase.DOUBTING and self._quiet >= 2:
            self.phase = Phase.SETTLED
        return None

    def _gains(self, costs: Mapping[str, float]) -> dict[str | None, float]:
        present = costs.get(self.mode, LEAVE) if self.mode else inf
        gains: dict[str | None, float] = {
            mode: min(SHARE * (present - cost - HYSTERESIS), 2 * (ENTER - cost), MOST_GAIN)
            for mode, cost in costs.items()
            if mode != self.mode
        }
        if self.mode:
            # "None of them" gains more slowly than a mode that fits, and not at all beside one.
            fitting = max([*gains.values(), 0])
            gains[None] = min(SHARE * (present - LEAVE), 0.6 * MOST_GAIN - fitting)
        return {mode: max(gain, -MOST_GAIN) for mode, gain in gains.items()}

    def _doubt(self, age: int) -> None:
        self.phase, self.age, self._since_trial, self._quiet = Phase.DOUBTING, age, ROUTINE, 0

    def _move(self, mode: str | None) -> Move:
        move, leads = Move(mode, self.mode is not None, self.age), self._leads
        self.enter(mode, self.age)
        if not mode:
            self._leads = {rival: lead for rival, lead in leads.items() if rival and lead > 0}
        return move
