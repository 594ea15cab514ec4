"""A stretch of one stream between two suspected changes: the unit of training data."""

from collections import deque

from msgode.model.mode import Mode, same_step
from msgode.model.signature import Signature
from msgode.model.window import Floats, Window, join

# Drift is noticed late, so the newest frames may already belong to the next regime.
UNSURE_FRAMES = 60
ALIKE = 0.55


class Episode:
    def __init__(self, stream: str, first: Window, start: float) -> None:
        self.stream = stream
        self.start = start
        self.shape, self.step = first.values.shape[1:], first.step
        self.signature: Signature | None = None
        self.open = True
        self.age = 0
        """Frames since it began."""
        self.fresh = 0
        """Frames that no challenger has had, whether or not they are still held."""
        self.held = 0
        self._pieces: deque[tuple[Window, bool]] = deque()
        """Frames, and whether they start a run."""
        self._explained = self._excess = self._scatter = 0.0
        self._windows = 0

    def add(self, frames: Window, *, restarted: bool, capacity: int) -> None:
        self._pieces.append((frames.copy(), restarted))
        self.age += len(frames)
        self.fresh += len(frames)
        self.held += len(frames)
        while self.held - len(self._pieces[0][0]) >= capacity:
            self.held -= len(self._pieces.popleft()[0])

    def note_excess(self, mode: Mode, excess: Floats) -> None:
        """Take the log of each frame's error over the usual error of the stream's mode. Old frames fade."""
        seen = excess[excess == excess].clip(-4, 4) / mode.tolerance
        fade = 0.999 ** len(seen)
        self._explained = fade * self._explained + len(seen)
        self._excess = fade * self._excess + float(seen.sum())

    def note_motion(self, newest: Signature) -> float | None:
        """Take the signature of the newest frames, and return its distance from the episode's so far."""
        if not self.signature:
            self.signature = newest
            return None
        distance = newest.distance(self.signature)
        self._windows += 1
        self._scatter += (min(distance, 1.5) ** 2 - self._scatter) / self._windows
        self.signature = self.signature.merge(newest)
        return distance

    @property
    def explained(self) -> bool:
        """Whether a known mode has served it for a while, with about its usual error."""
        return self._explained > min(self.age, 400) / 2 and abs(self._excess) < self._explained

    @property
    def sure(self) -> int:
        """Frames held that may be trained on."""
        return max(self.held - (UNSURE_FRAMES if self.open else 0), 0)

    def alike(self, other: "Episode") -> bool:
        if self.shape != other.shape or not same_step(self.step, other.step):
            return False
        if not self.signature or not other.signature:
            return self is other
        return self.signature.distance(other.signature) ** 2 <= ALIKE**2 + self._doubt + other._doubt

    @property
    def _doubt(self) -> float:
        """The squared distance by which its signature may be off: more for a short episode and a restless one."""
        return min((0.15 + 2 * self._scatter) / max(self.age / 120, 1), 0.35)

    def close(self, spoiled: int) -> None:
        """End it, without its last `spoiled` frames."""
        self.open = False
        while self._pieces and spoiled > 0:
            frames = len(self._pieces.pop()[0])
            spoiled, self.held, self.fresh = spoiled - frames, self.held - frames, self.fresh - frames

    def take(self) -> list[Window]:
        """Hand over the frames that may be trained on, joined into runs."""
        runs: list[list[Window]] = []
        left = self.sure
        while left > 0:
            frames, restarted = self._pieces.popleft()
            if restarted or not runs or frames.nodes != runs[-1][0].nodes:
                runs.append([])
            runs[-1].append(frames)
            left, self.held = left - len(frames), self.held - len(frames)
        self.fresh = self.held
        return [join(run) for run in runs]
