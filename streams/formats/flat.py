"""The user's own objects, flat or nested. A nested field's name is its path, as in `imu.acc.0`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec

from msgode.streams.formats.parser import Row, check_batch, parse_json
from msgode.streams.records import MAX_DEPTH, MAX_FIELDS, MAX_NAME, Origin, Reason, UnfitError
from msgode.streams.roles import STREAM_FIELDS, TIME_FIELDS

_NESTED = dict, list


class Flat:
    streams: Sequence[str] = STREAM_FIELDS
    times: Sequence[str] = TIME_FIELDS
    varying = True

    def __init__(self, records: str | None, load: Callable[[bytes], Any] | None = None) -> None:
        """`records` names a list of objects in each message. `load` parses a message that is not JSON."""
        self._records, self._load = records, load or partial(parse_json, msgspec.json.Decoder())

    def rows(self, origin: Origin) -> Sequence[Row | UnfitError]:
        message = self._load(origin.value)
        if self._records:
            message = self._unpacked(message, self._records)
        if type(message) is not list or not message:
            return [_row(message)]
        check_batch(len(message))
        return [*map(_row, message)]

    def names(self, row: Row) -> tuple[list[str], int]:
        paths: list[tuple[str, ...]] = [()]
        for at, value in enumerate(row[1]):
            if type(value) in _NESTED:
                if len(paths[at]) == MAX_DEPTH:
                    raise UnfitError(Reason.TOO_LARGE, f"a message may be nested at most {MAX_DEPTH} deep")
                if sum(map(len, paths[at])) > 2 * MAX_NAME:
                    raise UnfitError(Reason.TOO_LARGE, f"a name may have at most {MAX_NAME} characters")
                paths += [(*paths[at], str(key)) for key in (value if type(value) is dict else range(len(value)))]
        return ["" if type(value) in _NESTED else ".".join(path) for path, value in zip(paths, row[1], strict=True)], 0

    @staticmethod
    def _unpacked(message: Any, field: str) -> list[Any]:
        """Each object in the list `field`, with the fields beside that list."""
        key = next((key for key in message if key.casefold() == field.casefold()), None) if type(message) is dict else 0
        if not key or type(items := message.pop(key)) is not list:
            raise UnfitError(Reason.BAD_FIELD, f"there is no list {field!r}, which input.records names")
        shared = _row(message)
        if not isinstance(shared, UnfitError) and len(items) * len(shared[1]) > 10 * MAX_FIELDS:
            raise UnfitError(Reason.TOO_LARGE, f"a message's records may share at most {10 * MAX_FIELDS} fields in all")
        return [message | item if type(item) is dict else item for item in items]


def _row(message: Any) -> Row | UnfitError:
    """The object and all that it holds, level by level. With their types, the keys and lengths fix every path."""
    if type(message) is not dict:
        return UnfitError(Reason.BAD_FIELD, "a message must be an object, or a list of objects")
    shape: list[str | int] = []
    values: list[Any] = [message]
    for value in values:
        if (kind := type(value)) is dict:
            shape += value
            values += value.values()
        elif kind is list:
            values += value
        else:
            continue
        shape.append(len(value))
        if len(values) > MAX_FIELDS:
            raise UnfitError(Reason.TOO_LARGE, f"a message may have at most {MAX_FIELDS} fields")
    return tuple(shape), values
