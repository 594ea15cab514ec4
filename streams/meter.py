"""Measures a stream's step from its observations."""

import numpy as np

from msgode.streams.records import MAX_CHANNELS, Observation, Reason, UnfitError
from msgode.streams.times import measure_step

_Sensor = tuple[str, str | int]


class StepMeter:
    """An observation's gap is the time since any of its sensors last reported.

    So frames with some nodes missing count as frames, while sensors that take turns are each measured on their own.
    """

    def __init__(self) -> None:
        self.rounds = 0
        self._gaps: list[float] = []
        self._newest: dict[_Sensor, tuple[float, int]] = {}
        """When each sensor last reported, and how many gaps in a row led up to that."""
        self._before = 0
        self._run: str | None = None
        self._times: list[float] = []
        """The last two."""
        self._start = 0.0
        self._estimate = 0, 0.0
        """The step as measured after so many rounds."""

    def check(self, observation: Observation) -> None:
        """Raise UnfitError where names never recur, so that waiting for a step would fill the memory."""
        if len(self._newest) > MAX_CHANNELS and self._newest.keys().isdisjoint(_sensors(observation)):
            raise UnfitError(Reason.TOO_LARGE, f"a stream may have at most {MAX_CHANNELS} values per frame")

    def add(self, observation: Observation) -> bool:
        """Returns whether the observation told anything new."""
        if observation.run != self._run:
            self._run, self._newest, self._times, self._before = observation.run, {}, [], self.rounds
        t, sensors = observation.t, _sensors(observation)
        earlier = [self._newest[sensor] for sensor in sensors if sensor in self._newest]
        gap, rounds = min(((abs(t - then), rounds) for then, rounds in earlier), default=(0, self._before))
        if gap >= 1e-9:
            self._gaps.append(gap)
            rounds += 1
            self.rounds = max(self.rounds, rounds)
        elif len(earlier) == len(sensors):
            return False
        self._newest.update(dict.fromkeys(sensors, (t, rounds)))
        self._start = min(self._start, t) if self._times else t
        self._times = [*self._times[-1:], t]
        return True

    def step(self) -> float | None:
        return measure_step(self._gaps) if self._gaps else None

    def steady_step(self) -> float | None:
        """The gap that most reports keep to, if there is one. Dropouts and random arrivals have none."""
        usual = float(np.median(self._gaps))
        return usual if np.quantile(np.abs(np.array(self._gaps) / usual - 1), 0.8) < 0.25 else None

    def has_seen(self, frames: int) -> bool:
        """Whether the observations so far span that many frames of one run, or plenty over several."""
        if self.rounds >= 3 * frames:
            return True
        if self.rounds < min(frames - 1, max(frames // 2, 4)) or len(self._times) < 2:
            return False
        # Measuring is costly, so it is done again only when much has changed or the answer would be yes.
        measured_at = self._estimate[0]
        if self.rounds >= 1.5 * measured_at or (self.rounds > measured_at and self._spans(frames)):
            self._estimate = self.rounds, measure_step(self._gaps)
        return self._spans(frames)

    def _spans(self, frames: int) -> bool:
        # A wild timestamp must not pass for a long stretch of data, so the last but one has to be near too.
        span, before = ((t - self._start) / self._estimate[1] for t in reversed(self._times))
        return span >= frames - 1.5 and span - before <= frames / 2


def _sensors(observation: Observation) -> list[_Sensor]:
    """Each node with its first value, since a node's features may report apart. With no values at all, each node."""
    named, sensors = observation.features or {}, []
    for node, row in observation.nodes.items():
        for at, value in enumerate(row):
            if value is not None and value == value:
                sensors.append((node, named[node][at] if node in named else at))
                break
    return sensors or [(node, named[node][0] if node in named else 0) for node in observation.nodes]
