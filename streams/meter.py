"""Measures a stream's step from its first observations."""

from msgode.streams.records import Observation
from msgode.streams.times import measure_step


class StepMeter:
    """An observation's gap is the time since any of its nodes last reported.

    So frames with some nodes missing count as frames, while sensors that take turns are each measured on their own.
    """

    def __init__(self) -> None:
        self._gaps: list[float] = []
        self._newest: dict[str, tuple[float, int]] = {}
        """When each node last reported, and how many gaps in a row led up to that."""
        self._rounds = self._before = 0
        self._run: str | None = None
        self._times: list[float] = []
        self._estimate = 0, 0.0
        """The step as measured after so many rounds."""

    def add(self, observation: Observation) -> bool:
        """Returns whether the observation told anything new."""
        if observation.run != self._run:
            self._run, self._newest, self._times, self._before = observation.run, {}, [], self._rounds
        t, nodes = observation.t, observation.nodes
        earlier = [self._newest[name] for name in nodes if name in self._newest]
        gap, rounds = min(((abs(t - then), rounds) for then, rounds in earlier), default=(0, self._before))
        if gap >= 1e-9:
            self._gaps.append(gap)
            rounds += 1
            self._rounds = max(self._rounds, rounds)
        elif len(earlier) == len(nodes):
            return False
        self._newest.update(dict.fromkeys(nodes, (t, rounds)))
        self._times.append(t)
        return True

    def step(self) -> float | None:
        return measure_step(self._gaps) if self._gaps else None

    def has_seen(self, frames: int) -> bool:
        """Whether the observations so far span that many frames of one run, or plenty over several."""
        if self._rounds >= 3 * frames:
            return True
        if self._rounds < min(frames - 1, max(frames // 2, 4)) or len(self._times) < 2:
            return False
        # Measuring is costly, so it is done again only when much has changed or the answer would be yes.
        measured_at = self._estimate[0]
        if self._rounds >= 1.5 * measured_at or (self._rounds > measured_at and self._spans(frames)):
            self._estimate = self._rounds, measure_step(self._gaps)
        return self._spans(frames)

    def _spans(self, frames: int) -> bool:
        # A wild timestamp must not pass for a long stretch of data, so the last but one has to be near too.
        span, before = ((t - self._times[0]) / self._estimate[1] for t in self._times[:-3:-1])
        return span >= frames - 1.5 and span - before <= frames / 2
