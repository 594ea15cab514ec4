"""A whole recording, cut into the stretches of frames that belong together."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from msgode.streams.framing import Cadence, Framer, Tick
from msgode.streams.meter import StepMeter
from msgode.streams.records import Irregularity, Observation, Record, Rejection

_NEVER = 10**15


@dataclass(frozen=True, slots=True)
class Recording:
    stretches: list[tuple[str, Tick]]
    """Streams and their frames. A run is one stretch, unless it has a gap longer than the context."""
    rejected: list[Rejection]
    irregular: Counter[Irregularity]


def gather(records: Iterable[Record], step: float | None, context: int) -> Recording:
    """Sort each run by time and frame it. Without `step`, each stream's is measured over all its runs."""
    streams: dict[str, dict[str | None, list[Observation]]] = defaultdict(lambda: defaultdict(list))
    stretches, rejected, irregular = [], [], Counter[Irregularity]()
    for record in records:
        if isinstance(record, Rejection):
            rejected.append(record)
        else:
            streams[record.stream][record.run].append(record)
    for stream, runs in streams.items():
        ordered = [observation for run in runs.values() for observation in _in_order(run)]
        framer = Framer(Cadence(step or _step(ordered), context, _NEVER, _NEVER))
        framer.queue.extend(ordered)
        ticks = [*iter(framer.advance, None), framer.finish()]
        stretches += [(stream, tick) for tick in ticks if tick]
        rejected += framer.rejected
        irregular += framer.noted
    return Recording(stretches, rejected, irregular)


def _in_order(run: list[Observation]) -> list[Observation]:
    """Sorted, unless times recur with other values: that is a clock started again, and sorting would mix its laps."""
    first: dict[tuple[float, tuple[str, ...]], Observation] = {}
    clashes = sum(first.setdefault((seen.t, tuple(seen.nodes)), seen).nodes != seen.nodes for seen in run)
    return run if 4 * clashes > len(run) else sorted(run, key=lambda observation: observation.t)


def _step(observations: list[Observation]) -> float:
    meter = StepMeter()
    for observation in observations:
        meter.add(observation)
    return meter.step() or 1.0
