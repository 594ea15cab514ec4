"""What the reader needs to know of a format."""

from collections.abc import Sequence
from typing import Any, Protocol

import msgspec

from msgode.streams.records import MAX_BATCH, Reason, UnfitError

Row = tuple[Any, list[Any]]
"""One moment of one source: its shape and its values. Rows of one shape have the same fields and kinds of value."""


class Parser(Protocol):
    streams: Sequence[str]
    times: Sequence[str]
    """The fields that give the stream and the time, unless the mapping says."""

    def names(self, row: Row) -> tuple[list[str], int]:
        """Each value's field, and how many of the first are tags. It is asked once per shape, so it may be slow."""


def check_batch(parts: int) -> None:
    if parts > MAX_BATCH:
        raise UnfitError(Reason.TOO_LARGE, f"a batch may have at most {MAX_BATCH} parts, not {parts}")


def parse_json(decoder: msgspec.json.Decoder[Any], value: bytes) -> Any:
    try:
        return decoder.decode(value)
    except msgspec.ValidationError as error:
        raise UnfitError(Reason.BAD_VALUE if "out of range" in str(error) else Reason.BAD_FIELD, str(error)) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UnfitError(Reason.NOT_JSON, str(error)) from None
    except RecursionError:
        raise UnfitError(Reason.TOO_LARGE, "the JSON is nested too deeply") from None
