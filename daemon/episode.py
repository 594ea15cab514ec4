"""A stretch of one stream between two changes: the unit of training data."""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from msgode.model.familiarity import at_home, motion_oddness
from msgode.model.missing import mean_seen
from msgode.model.mode import Mode, same_step
from msgode.model.profile import Profile, gaps_at
from msgode.model.window import Floats, Window, join

# Drift is noticed late, so the newest frames may already belong to the next regime.
UNSURE_FRAMES = 60
# Frames dropped on each side of a change, whose start is only an estimate.
MARGIN = 20
# A mode explains an episode if it is at home there with this much slack.
SLACK = 1.25
# The squared gap that two stretches of one regime may have. Runs from random starts are alike on average, whereas
# one unbroken run wanders. Chance adds to that, by CHANCE over the number of pieces.
RUNS_GAP, UNBROKEN_GAP, CHANCE = 0.3, 0.6, 16.0
_LAG_PIECES = 6
# The search for a hidden change: the least on each side of one, and the bounds on its cost.
_FEWEST_PIECES, _SEARCHED_PIECES, _SEARCHED_NODES, _MOST_CUTS = 24, 240, 64, 24


@dataclass(frozen=True, slots=True)
class Moment:
    run: str | None
    t: float


@dataclass(frozen=True, slots=True)
class Piece:
    """About ten frames, and what was made of them."""

    frames: Window
    start: Moment
    restarted: bool
    """They do not follow the last piece."""
    signature: Floats
    oddness: float
    """Of the error of the stream's mode. NaN without one."""


class Episode:
    def __init__(self, stream: str, mode: Mode | None, first: Piece) -> None:
        self.stream, self.mode, self.start = stream, mode, first.start
        self.shape, self.step = first.frames.values.shape[1:], first.frames.step
        self._profiles = deque([Profile.one(first.signature * np.nan)], _LAG_PIECES)
        self.open = True
        self.pieces = 0
        """How many it has had."""
        self.fresh = 0
        """Frames that no job has had, whether or not they are still held."""
        self.held = 0
        self._held: deque[Piece] = deque()
        self._oddness = 0.0, 0.0
        """A count and a sum, in which old pieces fade."""

    def add(self, piece: Piece, capacity: int) -> None:
        self._held.append(piece)
        self.pieces += 1
        self.fresh += len(piece.frames)
        self.held += len(piece.frames)
        while self.held - len(self._held[0].frames) >= capacity:
            self.held -= len(self._held.popleft().frames)
        self._profiles.append(self.profile.merge(Profile.one(piece.signature)))
        self._note(piece)

    @property
    def profile(self) -> Profile:
        return self._profiles[-1]

    @property
    def explained(self) -> bool:
        """Whether its mode has been at home in it."""
        if not self.mode:
            return False
        gap = self.profile.gap(self.mode.calibration.motion) - 2 * CHANCE / max(self.pieces, 1)
        return at_home(self._oddness[1] / (self._oddness[0] + 5), gap, SLACK)

    def motion_oddness(self, signature: Floats) -> float:
        """Against the profile as it was a few pieces ago, before a change could get into it. NaN at first."""
        if self.pieces < 3 * _LAG_PIECES:
            return np.nan
        # A few runs show little of how runs differ, so the variance is taken to be larger.
        slack = 1 + 15 / self.pieces if self.start.run is None else 1.5 + 100 / self.pieces
        return motion_oddness(self._profiles[0].distance(signature, slack))

    @property
    def sure(self) -> int:
        """Frames held that may be trained on."""
        return max(self.held - (UNSURE_FRAMES if self.open else 0), 0)

    def alike(self, other: "Episode") -> bool:
        if self.shape != other.shape or not same_step(self.step, other.step):
            return False
        chance = CHANCE * (1 / max(self.pieces, 1) + 1 / max(other.pieces, 1))
        return self is other or self.profile.gap(other.profile) <= self._gap + min(chance, 1.5)

    @property
    def _gap(self) -> float:
        return UNBROKEN_GAP if self.start.run is None else RUNS_GAP

    def vouch(self) -> None:
        """Its mode is at home in it after all, so it begins anew from the frames that it still holds."""
        self._held = deque(replace(piece, oddness=np.nan) for piece in self._held)
        if self._held:
            self.start, self.pieces = self._held[0].start, len(self._held)
            self._recount()

    def hidden_change(self) -> int | None:
        """How many frames ago the held ones changed, too little for a detector to see at the time."""
        oldest = min(len(self._held), _SEARCHED_PIECES) - _FEWEST_PIECES
        return self._change(np.linspace(_FEWEST_PIECES, oldest, _MOST_CUTS), 3)

    def wavers(self) -> bool:
        """Whether its newest frames look like the start of such a change. Training on it should wait."""
        return self.open and self._change(np.arange(_LAG_PIECES + 3, _FEWEST_PIECES + 13, 3), 2) is not None

    def _change(self, ages: ArrayLike, caution: float) -> int | None:
        """The frames since the likeliest change, of those so many pieces ago, if chance cannot account for it."""
        if len(self._held) < 2 * _FEWEST_PIECES:
            return None
        pieces = list(self._held)[-_SEARCHED_PIECES:]
        cuts, every = np.unique(len(pieces) - np.asarray(ages, int)), -(-self.shape[0] // _SEARCHED_NODES)
        motion = gaps_at(np.array([piece.signature[:, ::every] for piece in pieces]), cuts)
        errors = np.array([piece.oddness for piece in pieces]).clip(-5, 5)
        gaps = np.fmax(motion, [(mean_seen(errors[:cut]) - mean_seen(errors[cut:])) ** 2 / 2 for cut in cuts.tolist()])
        chance = caution * CHANCE * (1 / cuts + 1 / (len(pieces) - cuts))
        best = int((gaps / chance).argmax())
        if gaps[best] <= self._gap + chance[best]:
            return None
        return sum(len(piece.frames) for piece in pieces[cuts[best] :])

    def end(self, age: int = 0) -> tuple[Moment | None, list[Piece]]:
        """Close it where a change began, `age` frames ago. Returns that moment if it is held, and the later pieces."""
        self.open, start, later = False, None, []
        passed = 0
        while self._held and passed < age + MARGIN * (age > 0):
            piece = self._held.pop()
            if passed < age:
                start = piece.start
            passed += len(piece.frames)
            if passed <= age - MARGIN:
                later.append(piece)
        self.held, self.fresh = self.held - passed, self.fresh - passed
        if passed and len(self._held) >= _FEWEST_PIECES:
            self._recount()
        return start, later[::-1]

    def take(self) -> list[Window]:
        """Hand over the frames that may be trained on, joined into runs."""
        runs: list[list[Window]] = []
        left = self.sure
        while left > 0:
            piece = self._held.popleft()
            if piece.restarted or not runs or piece.frames.nodes != runs[-1][0].nodes:
                runs.append([])
            runs[-1].append(piece.frames)
            left, self.held = left - len(piece.frames), self.held - len(piece.frames)
        self.fresh = self.held
        return [join(run) for run in runs]

    def _note(self, piece: Piece) -> None:
        if piece.oddness == piece.oddness:
            count, total = self._oddness
            self._oddness = 0.99 * count + 1, 0.99 * total + min(max(piece.oddness, -5), 5)

    def _recount(self) -> None:
        """Describe it by the pieces that it holds, since those that were cut off belong to another regime."""
        self._profiles = deque([Profile.of(np.stack([piece.signature for piece in self._held]))], _LAG_PIECES)
        self._oddness = 0.0, 0.0
        for piece in self._held:
            self._note(piece)
