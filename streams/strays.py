"""Tells a stream that has moved on from a few records that are wrong."""

import math

from msgode.streams.records import MAX_NODES, Observation


class Strays:
    """Observations in a row that do not fit a stream's history.

    They are counted in frames, so that one bad timestamp is one stray however many records carry it.
    """

    def __init__(self, step: float, known: int) -> None:
        """The history has so many `known` nodes."""
        self.frames = 0
        self._step, self._known = step, known
        self._t = math.inf
        self._nodes: set[str] = set()

    def add(self, observation: Observation) -> None:
        if abs(observation.t - self._t) > self._step / 2:
            self.frames, self._t = self.frames + 1, observation.t
        if len(self._nodes) < MAX_NODES:
            self._nodes.update(observation.nodes)

    def convincing(self, least: int, patience: int) -> bool:
        """Half of the nodes convince in `least` frames. Fewer, such as one sensor with a bad clock, need `patience`."""
        return self.frames >= (least if 2 * len(self._nodes) >= self._known else max(least, patience))
