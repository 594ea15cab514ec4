"""What `msgode check` finds wrong with a sample. Each finding names its cause and the setting that mends it."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import get_args

import numpy as np
from msgspec.structs import replace

from msgode.daemon.journal import COLLISIONS
from msgode.daemon.settings import Settings
from msgode.streams.decoding import decoder
from msgode.streams.mapping import Format, Mapping
from msgode.streams.records import Irregularity, Observation, Origin
from msgode.streams.survey import Seen, Survey
from msgode.streams.times import PER_SECOND

# More than this share of anything is a fault of the settings, and not of a few records.
MANY = 0.1
_PLAUSIBLE = tuple(datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in (2000, 2060))


@dataclass(frozen=True, slots=True)
class Finding:
    kind: str
    """Of many streams with one kind of finding, only the first is shown."""
    text: str
    problem: bool = True
    """Otherwise it is only worth knowing."""


def of_sample(survey: Survey, settings: Settings) -> Iterator[Finding]:
    if survey.rejections > MANY * survey.records:
        usual = names([max(survey.rejected.values(), key=lambda own: own[1])[0].detail])
        yield Finding("rejected", f"{survey.rejections} of {survey.records} records were rejected, as in: {usual}")
        for first, _ in survey.rejected.values():
            if other := _better_format(first.origin, settings.input.of(first.origin.topic)):
                yield Finding("format", f"the records of {first.origin.topic} can be read with input.format: {other}")
    nodes = {node for seen in survey.streams.values() for node in seen.nodes}
    mappings = settings.input, *settings.input.topics.values()
    absent = [node for mapping in mappings for node in mapping.nodes if node not in nodes]
    if absent and survey.streams:
        yield Finding("absent", f"input.nodes lists {names(absent)}, which no record had")


def of_stream(seen: Seen, settings: Settings, *, whole: bool) -> Iterator[Finding]:
    """With `whole`, the sample is all that there will ever be."""
    for topic, count in Counter(topic for topic, _ in seen.partitions).items():
        if count > 1:
            yield Finding(
                "split",
                f"it is spread over {count} partitions of {topic}, so its records come out of order: "
                "give them the stream's name as their key",
            )
    mapping = settings.input.of(min(seen.partitions)[0])
    if not mapping.rate:
        yield from _unit(seen, mapping)
    if seen.irregular[Irregularity.COLLIDED] > MANY * seen.observations or _frozen(seen):
        yield Finding("collided", COLLISIONS)
    if ghosts := sorted(seen.linked - seen.nodes.keys()):
        yield Finding("ghosts", f"its edges name {names(ghosts)}, which never reported", bool(mapping.edges))
    yield from _window(seen, settings, whole=whole)


def names(items: Sequence[str], most: int = 6) -> str:
    """Users' names, made safe for a terminal."""
    shown = ", ".join(item if item.isprintable() else ascii(item) for item in items[:most])
    return shown + f" and {len(items) - most} more" * (len(items) > most)


def _frozen(seen: Seen) -> bool:
    """Its time has never moved, although its nodes have reported again and again."""
    return not seen.frames and seen.observations > 20 * len(seen.nodes) > 0


def _better_format(origin: Origin, mapping: Mapping) -> str | None:
    def reads(format: Format) -> bool:
        records = decoder(replace(Mapping(stream_name="any"), format=format))(origin)
        return all(isinstance(record, Observation) for record in records)

    if origin.value[:1] == b"\0":
        return "avro" if mapping.format != "avro" else None
    # Flat JSON reads nearly any object, so it is tried last.
    formats = sorted((format for format in get_args(Format) if format != "avro"), key="json".__eq__)
    found = next(filter(reads, formats), None)
    return found if found != mapping.format else None


def _unit(seen: Seen, mapping: Mapping) -> Iterator[Finding]:
    times = np.array([t for t, _ in seen.times])
    middle, unit = float(np.median(times)), mapping.time_unit
    if unit and not _PLAUSIBLE[0] < middle < _PLAUSIBLE[1]:
        for other, per_second in PER_SECOND.items():
            if _PLAUSIBLE[0] < middle * PER_SECOND[unit] / per_second < _PLAUSIBLE[1]:
                yield Finding("unit", f"its times are dates in {other}, but input.time_unit is {unit}")
                return
    if not seen.frames or middle > _PLAUSIBLE[0]:
        return
    stamps = [stamp / 1000 for _, stamp in seen.times if stamp]
    # Records that were sent in a rush say nothing of their pace.
    if stamps and (waited := max(stamps) - min(stamps)) > 2:
        pace = float(np.subtract(*np.quantile(times, [0.95, 0.05]))) / 0.9 / waited
        for other in _fitting(pace * PER_SECOND[unit or "s"]):
            if other != (unit or "s"):
                yield Finding(
                    "unit", f"its time runs {pace:.3g} times as fast as Kafka's: set input.time_unit: {other}"
                )
            return
    if not unit and seen.frames.step >= 10 and (times == times.round()).all():
        text = f"its times are whole numbers, {seen.frames.step:g} apart, and are taken as seconds"
        yield Finding("unit?", f"{text}: if they are milliseconds, set input.time_unit: ms", problem=False)


def _fitting(per_second: float) -> Iterable[str]:
    return (unit for unit, own in PER_SECOND.items() if per_second > 0 and abs(math.log2(per_second / own)) < 1)


def _window(seen: Seen, settings: Settings, *, whole: bool) -> Iterator[Finding]:
    window, frames, longest = settings.window, sum(seen.stretches), max(seen.stretches, default=0)
    # A single stretch of a live stream may yet grow.
    ended = whole or len(seen.stretches) > 2
    if not seen.forecasts:
        cause = f"its longest unbroken stretch has {longest} frames" if frames else "too few frames to measure its step"
        yield Finding("short", f"the sample gave no forecast: {cause}", ended)
    elif longest < window.context + window.horizon:
        wanted = f"window.context + window.horizon ({window.context} + {window.horizon})"
        yield Finding("unfilled", f"its longest unbroken stretch, {longest} frames, cannot fill {wanted}", ended)
    if seen.frames and window.fixed_step:
        step = f"window.step ({window.fixed_step:g} s)"
        if seen.empty > frames / 2 or (
            len(seen.stretches) > frames / 2 and seen.irregular[Irregularity.CLOCK_JUMP] > 2
        ):
            yield Finding("fine", f"most frames are empty: {step} is too short, or input.time_unit is wrong")
        elif seen.irregular[Irregularity.CROWDED] > seen.observations / 3:
            yield Finding("coarse", f"{step} is longer than its own, so a frame keeps one of several samples", False)
