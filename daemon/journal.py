"""What the log says of the outputs: every event, and a sample of the rejections."""

import logging
import math
from collections.abc import Iterable, Sequence

from msgode.streams.records import Event, EventKind, InputError, Output, Reason, Rejection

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


class Journal:
    def __init__(self) -> None:
        self._logged: dict[Reason, float] = {}

    def note(self, outputs: Iterable[Output], now: float) -> None:
        for output in outputs:
            if isinstance(output, Event):
                wording = _WORDING[output.event].format(
                    mode=output.mode, previous=output.previous, reason=output.evidence.reason
                )
                lowest = sorted(output.evidence.errors.items(), key=lambda item: item[1])[:4]
                errors = ", ".join(f"{name} {error:.3g}" for name, error in lowest)
                log.info("stream %r: %s%s", output.stream, wording, f" ({errors})" if errors else "")
            elif isinstance(output, Rejection) and now - self._logged.get(output.reason, -math.inf) >= QUIET_SECONDS:
                self._logged[output.reason] = now
                log.warning("rejected %s (logged once a minute per reason)", describe(output))


def describe(rejection: Rejection) -> str:
    origin = rejection.origin
    place = f"{origin.topic}[{origin.partition}]@{origin.offset}" if origin.topic else "a record"
    return f"{place}: {rejection.reason.value}: {' '.join(rejection.detail.split())}"


def report(rejected: Sequence[Rejection], count: int, *, usable: bool) -> None:
    """Warn of rejected records, or raise InputError if nothing else was there."""
    first = f"{count} records were rejected, the first being {describe(rejected[0])}" if rejected else "it is empty"
    if not usable:
        raise InputError(f"the recording has no usable observation: {first}")
    if rejected:
        log.warning("%s", first)
