"""A regular look at which mode each stream is in. The metrics and the status page both draw on it."""

from collections import Counter, deque
from collections.abc import Mapping
from itertools import islice

from msgode.daemon.metrics import Metrics
from msgode.daemon.stream import Stream
from msgode.model.pool import Pool
from msgode.model.window import Floats

LABELLED_STREAMS, SPELLS, RECENT_SECONDS = 50, 32, 600.0
NONE = "none"

Spells = tuple[tuple[float, str | None], ...]
"""When each mode was first seen, on the engine's clock."""


class Census:
    def __init__(self, metrics: Metrics) -> None:
        self.spells: dict[str, Spells] = {}
        """By stream, the oldest first. It is replaced and never changed, so any thread may read it."""
        self.recent: Floats = metrics.scorecard.totals.copy()
        """The scorecard's totals over the last few minutes."""
        self._metrics, self._due = metrics, 0.0
        self._totals = deque([(0.0, self.recent)])

    def take(self, streams: Mapping[str, Stream], pool: Pool, now: float) -> None:
        if now < self._due:
            return
        self._due = now + max(0.5, len(streams) / 2000)
        spells, modeless = {}, 0.0
        for name in *self.spells, *(name for name in streams if name not in self.spells):
            if stream := streams.get(name):
                own, mode = self.spells.get(name, ()), stream.mode_id
                own = spells[name] = own if own and own[-1][1] == mode else (*own[1 - SPELLS :], (now, mode))
                if not mode and stream.ticked:
                    modeless = max(modeless, stream.heard - own[-1][0])
        self.spells, metrics = spells, self._metrics

        labels = {None: (NONE, NONE)} | {mode.id: (mode.id, mode.name or mode.id) for mode in pool}
        counts = Counter(own[-1][1] for own in spells.values())
        metrics.mode_streams.rows = {own: counts[mode] for mode, own in labels.items()}
        first = islice(spells.items(), LABELLED_STREAMS)
        metrics.stream_modes.rows = {(name, *labels.get(own[-1][1], labels[None])): 1 for name, own in first}
        metrics.modeless.set(modeless)
        metrics.scorecard.retain(streams)

        self._totals.append((now, metrics.scorecard.totals.copy()))
        while self._totals[1][0] < now - RECENT_SECONDS:
            self._totals.popleft()
        self.recent = self._totals[-1][1] - self._totals[0][1]
