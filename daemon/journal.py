"""What the log says of the outputs: every event, and a sample of the rejections and irregularities."""

import logging
import math
from collections.abc import Iterable, Sequence

from msgode.streams.records import Event, EventKind, InputError, Irregularity, Output, Reason, Rejection

log = logging.getLogger(__name__)

QUIET_SECONDS = 60.0

_WORDING = {
    EventKind.DRIFT: "drift: {reason}",
    EventKind.SWITCHED: "switched: recognised known mode {mode}, no training needed",
    EventKind.LEARNING: "learning: {reason}",
    EventKind.CREATED: "created: learned new mode {mode}",
    EventKind.REFINED: "refined: mode {mode} has a better version",
    EventKind.DISCARDED: "discarded a challenger: {reason}",
    EventKind.MERGED: "merged: mode {previous} proved to be mode {mode}",
}

COLLISIONS = (
    "different values share a timestamp, and only the last is kept. Either the timestamps are too coarse, as "
    'Telegraf\'s JSON is until you set json_timestamp_units = "1ms", or input.stream or input.node must tell '
    "sources apart"
)
_IRREGULAR = {
    Irregularity.COLLIDED: COLLISIONS,
    Irregularity.CLOCK_JUMP: "its clock jumped, so its history starts afresh",
    Irregularity.RATE_CHANGE: "its rate changed, so its step is measured again and its history starts afresh",
    Irregularity.SPLIT: "its records come through several partitions, so out of order; key them by stream",
    Irregularity.UNKEYED: "its records have no key, so another replica may be getting some; key them by stream",
}


class Journal:
    def __init__(self) -> None:
        self._logged: dict[Reason | Irregularity, float] = {}

    def note(self, outputs: Iterable[Output], now: float) -> None:
        for output in outputs:
            if isinstance(output, Event):
                wording = _WORDING[output.event].format(
                    mode=output.mode, previous=output.previous, reason=output.evidence.reason
                )
                lowest = sorted(output.evidence.errors.items(), key=lambda item: item[1])[:4]
                errors = ", ".join(f"{name} {error:.3g}" for name, error in lowest)
                log.info("stream %r: %s%s", output.stream, wording, f" ({errors})" if errors else "")
            elif isinstance(output, Rejection) and self._due(output.reason, now):
                log.warning("rejected %s (logged once a minute per reason)", describe(output))

    def note_irregular(self, irregular: Iterable[tuple[str, Irregularity, int]], now: float) -> None:
        for stream, kind, _ in irregular:
            if kind in _IRREGULAR and self._due(kind, now):
                log.warning("stream %r: %s (logged once a minute)", stream, _IRREGULAR[kind])

    def _due(self, subject: Reason | Irregularity, now: float) -> bool:
        if due := now - self._logged.get(subject, -math.inf) >= QUIET_SECONDS:
            self._logged[subject] = now
        return due


def describe(rejection: Rejection) -> str:
    origin = rejection.origin
    place = f"{origin.topic}[{origin.partition}]@{origin.offset}" if origin.topic else "a record"
    return f"{place}: {rejection.reason.value}: {' '.join(rejection.detail.split())}"


def report(rejected: Sequence[Rejection], count: int, *, usable: bool, collided: int = 0) -> None:
    """Warn of rejected and collided records, or raise InputError if nothing else was there."""
    first = f"{count} records were rejected, the first being {describe(rejected[0])}" if rejected else "it is empty"
    if not usable:
        raise InputError(f"the recording has no usable observation: {first}")
    if rejected:
        log.warning("%s", first)
    if collided:
        log.warning("in %d records, %s", collided, COLLISIONS)
