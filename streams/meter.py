"""Measures a stream's step from its first observations."""

from msgode.streams.records import Observation
from msgode.streams.times import measure_step


class StepMeter:
    def __init__(self) -> None:
        self._gaps: list[float] = []
        self._newest: dict[str, float] = {}
        self._counts: dict[str, int] = {}
        self._most = 0
        self._run: str | None = None
        self._times: list[float] = []
        self._estimate: tuple[int, float] | None = None

    def add(self, observation: Observation) -> bool:
        """Returns whether the observation told anything new."""
        if observation.run != self._run:
            self._run, self._newest, self._times = observation.run, {}, []
        t, new = observation.t, False
        for name in observation.nodes:
            gap = abs(t - self._newest[name]) if name in self._newest else None
            if gap is None or gap >= 1e-9:
                self._newest[name], new = t, True
                if gap:
                    self._gaps.append(gap)
                    self._counts[name] = self._counts.get(name, 0) + 1
                    self._most = max(self._most, self._counts[name])
        if new:
            self._times.append(t)
        return new

    def step(self) -> float | None:
        return measure_step(self._gaps) if self._gaps else None

    def has_seen(self, frames: int) -> bool:
        """Whether the observations so far span that many frames of one run, or plenty over several."""
        if self._most < min(frames - 1, 4):
            return False
        if self._most >= 3 * frames:
            return True
        if len(self._times) < 2:
            return False
        if not self._estimate or 2 * self._estimate[0] <= self._most:
            self._estimate = self._most, measure_step(self._gaps)
        # A wild timestamp must not pass for a long stretch of data, so the last but one has to be near too.
        span, before = ((t - self._times[0]) / self._estimate[1] for t in self._times[:-3:-1])
        return span >= frames - 1.5 and span - before <= frames / 2
