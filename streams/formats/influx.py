"""InfluxDB's line protocol: `measurement,tag=a field=1.5,count=2i 1720474028903000000` on each line."""

import re
from typing import Any

import orjson

from msgode.streams.formats.parser import check_batch
from msgode.streams.formats.points import Point, Points
from msgode.streams.records import Origin, Reason, UnfitError

# While a line is split, an escaped or quoted separator is one of these, which no UTF-8 text can hold.
_HIDE = {ord(separator): 0xD800 + at for at, separator in enumerate(" ,=\n\\")}
_SHOW = {hidden: shown for shown, hidden in _HIDE.items()}
_LITERAL = re.compile(r'\\([ ,=\\])|(?<==)"(?:[^"\\]|\\.)*+"(?=[ ,\r\n]|\Z)', re.DOTALL)
_BOOLEANS = {"t", "T", "true", "True", "TRUE", "f", "F", "false", "False", "FALSE"}


class Influx(Points):
    def points(self, origin: Origin, faults: list[UnfitError]) -> list[Point]:
        try:
            text = origin.value.decode()
        except UnicodeDecodeError as error:
            raise UnfitError(Reason.BAD_FORMAT, str(error)) from None
        if escaped := "\\" in text or '"' in text:
            text = _LITERAL.sub(lambda literal: (literal[1] or literal[0]).translate(_HIDE), text)
        points: list[Point] = []
        lines = text.rstrip().split("\n")
        check_batch(len(lines))
        for line in lines:
            if not (line := line.strip()) or line[0] == "#":
                continue
            try:
                if len(parts := line.split(" ")) != 3 or not parts[1]:
                    parts = [*filter(None, parts)]
                    parts += [""] * (len(parts) == 2)
                series, fields, stamp = parts
                points.append((series, _fields(fields) if escaped else _plain(fields), int(stamp) if stamp else None))
            except ValueError:
                faults.append(_malformed(line))
        return points

    def series(self, key: str) -> tuple[str, dict[str, str]]:
        measurement, *pairs = key.split(",")
        tags = [pair.partition("=") for pair in pairs]
        if not all(map(all, tags)):
            raise _malformed(key)
        return measurement.translate(_SHOW), {name.translate(_SHOW): value.translate(_SHOW) for name, _, value in tags}


def _plain(fields: str) -> Any:
    """Most fields are JSON but for their punctuation, and parse three times as fast that way."""
    try:
        return orjson.loads(
            '{"' + fields.replace("i,", ",").removesuffix("i").replace("=", '":').replace(",", ',"') + "}"
        )
    except ValueError:
        return _fields(fields)


def _fields(fields: str) -> dict[str, Any]:
    return {name.translate(_SHOW): _value(text) for name, text in (field.split("=") for field in fields.split(","))}


def _value(text: str) -> float | str | bool:
    if len(text) > 1 and text[0] == text[-1] == '"':
        return text[1:-1].translate(_SHOW)
    return text[0] in "tT" if text in _BOOLEANS else float(text[:-1] if text.endswith(("i", "u")) else text)


def _malformed(line: str) -> UnfitError:
    shown = line[:80].translate(_SHOW)
    return UnfitError(Reason.BAD_FORMAT, f"{shown!r} is not `measurement,tag=a field=1 timestamp`")
