"""The promise, checked from outside: what was acknowledged going in, against what another client reads back."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

STEP, FIRST, STRIDE = 0.1, 19, 10


class Place(NamedTuple):
    partition: int
    offset: int


class Sent(NamedTuple):
    frames: dict[str, dict[int, Place]]
    """By stream and number."""
    bad: dict[Place, str]
    """With the reason that each must be rejected for."""


class Made(NamedTuple):
    """What matters of a forecast."""

    stream: str
    frame: int
    id: str
    mode: str | None
    finite: bool

    @staticmethod
    def of(forecast: dict[str, Any]) -> "Made":
        bands = [node[band] for node in forecast["nodes"].values() for band in ("mean", "lower", "upper")]
        finite = all(value is not None and math.isfinite(value) for band in bands for row in band for value in row)
        return Made(forecast["stream"], round(forecast["t"] / STEP), forecast["id"], forecast["mode"], finite)


@dataclass
class Seen:
    forecasts: list[Made] = field(default_factory=list)
    events: list[dict[str, Any]] = field(default_factory=list)
    rejected: list[dict[str, Any]] = field(default_factory=list)

    @property
    def repeats(self) -> int:
        return len(self.forecasts) - len({made.id for made in self.forecasts})


def unanswered(sent: Sent, seen: Seen, committed: Mapping[int, int]) -> Iterator[str]:
    """Committed input whose output is missing. `committed` must have been read before `seen`."""
    made = {(own.stream, own.frame) for own in seen.forecasts}
    for stream, frames in list(sent.frames.items()):
        due = [number for number in range(FIRST, len(frames), STRIDE) if number in frames]
        passed = [number for number in due if frames[number].offset < committed.get(frames[number].partition, 0)]
        if gap := [number for number in passed if (stream, number) not in made]:
            yield f"gap: stream {stream} has no forecast at {len(gap)} committed frames, the first being {gap[0]}"
    reasons = {Place(own["partition"], own["offset"]): own["reason"] for own in seen.rejected}
    for place, reason in sent.bad.items():
        if place.offset < committed.get(place.partition, 0) and reasons.get(place) != reason:
            yield f"{place} was to be rejected as {reason}, not {reasons.get(place)}"


def wrong(sent: Sent, seen: Seen, *, disturbed: bool) -> Iterator[str]:
    """Outputs that should not be. Repeats may be, if a crash or a rebalance has `disturbed` the group."""
    ids = defaultdict(set)
    for made in seen.forecasts:
        ids[made.stream, made.frame].add(made.id)
    if not all(made.finite for made in seen.forecasts):
        yield "a forecast is not finite"
    if odd := [key for key in ids if key[0] in sent.frames and (key[1] < FIRST or key[1] % STRIDE != FIRST % STRIDE)]:
        yield f"{len(odd)} forecasts are off their stream's cadence, such as {odd[0]}"
    if twice := [key for key, own in ids.items() if key[0] in sent.frames and len(own) > 1]:
        yield f"{len(twice)} forecasts were repeated with another id, such as {twice[0]}"
    if seen.repeats and not disturbed:
        yield f"{seen.repeats} forecasts were repeated with no crash or rebalance"
    good = {place for frames in sent.frames.values() for place in frames.values()}
    refused = [own for own in seen.rejected if (own["partition"], own["offset"]) in good and own["reason"] != "expired"]
    if refused:
        yield f"good records were rejected: {dict(Counter(own['reason'] for own in refused))}"


def unsettled(sent: Sent, seen: Seen, since: int) -> Iterator[str]:
    """For streams that stay in a known regime: forecasts without its mode from frame `since` on."""
    if lost := [own for own in seen.forecasts if own.stream in sent.frames and own.frame >= since and not own.mode]:
        yield f"{len(lost)} forecasts had lost their stream's mode, such as {lost[0][:2]}"


def forgotten(seen: Seen, pools: Sequence[list[dict[str, Any]]]) -> Iterator[str]:
    """`pools` are the replicas' answers at /modes."""
    marks = [[(mode["id"], mode["version"], mode["errors"]["network"], mode["name"]) for mode in own] for own in pools]
    if any(own != marks[0] for own in marks):
        yield f"the replicas' modes differ: {marks}"
    for pool in pools[:1]:
        held = {id for mode in pool for id in (mode["id"], *mode["absorbed"])}
        if lost := {event["mode"] for event in seen.events if event["event"] == "created"} - held:
            yield f"modes were announced and then lost: {sorted(lost)}"
