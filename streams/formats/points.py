"""Telegraf's two forms of a point, which has a measurement, tags, fields and a time: JSON and line protocol."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from msgode.streams.formats.parser import Row, parse_json
from msgode.streams.memo import Memo
from msgode.streams.records import Origin, Reason, UnfitError
from msgode.streams.roles import STREAM_FIELDS


class _Points:
    """A row's shape is its tags' names and then its fields'. Its values are the measurement, those, and the time."""

    streams: Sequence[str] = STREAM_FIELDS
    times: Sequence[str] = ("$time",)

    def names(self, row: Row) -> tuple[list[str], int]:
        tags, *fields = row[0]
        return ["$measurement", *tags, *fields, "$time"], 1 + len(tags)


class _Metric(msgspec.Struct, gc=False):
    name: str = ""
    tags: dict[str, str] = {}
    fields: dict[str, Any] | None = None
    timestamp: int | float | str | None = None
    metrics: "list[_Metric] | None" = None


class Telegraf(_Points):
    _decoder = msgspec.json.Decoder(_Metric)

    def rows(self, origin: Origin) -> Sequence[Row | UnfitError]:
        message = parse_json(self._decoder, origin.value)
        return [
            UnfitError(Reason.BAD_FIELD, "a Telegraf metric needs `fields`, and a batch needs `metrics`")
            if (fields := metric.fields) is None
            else (
                (tuple(metric.tags), *fields),
                [metric.name, *metric.tags.values(), *fields.values(), metric.timestamp],
            )
            for metric in message.metrics or [message]
        ]


# While a line is split, an escaped or quoted separator is one of these, which no UTF-8 text can hold.
_HIDE = {ord(separator): 0xD800 + at for at, separator in enumerate(" ,=\n\t")}
_SHOW = {hidden: shown for shown, hidden in _HIDE.items()}
_LITERAL = re.compile(r'\\([ ,=\\])|(?<==)"(?:[^"\\]|\\.)*+"(?=[ ,\r\n]|\Z)', re.DOTALL)
_BOOLEANS = {"t", "T", "true", "True", "TRUE", "f", "F", "false", "False", "FALSE"}


class Influx(_Points):
    def __init__(self) -> None:
        self._series: Memo[tuple[tuple[str, ...], list[str]]] = Memo()

    def rows(self, origin: Origin) -> Sequence[Row | UnfitError]:
        try:
            text = origin.value.decode()
        except UnicodeDecodeError as error:
            raise UnfitError(Reason.BAD_FORMAT, str(error)) from None
        if not text or text.isspace():
            raise UnfitError(Reason.BAD_FORMAT, "the record is empty")
        if "\\" in text or '"' in text:
            text = _LITERAL.sub(lambda literal: (literal[1] or literal[0]).translate(_HIDE), text)
        return [self._row(line) for raw in text.split("\n") if (line := raw.strip()) and line[0] != "#"]

    def names(self, row: Row) -> tuple[list[str], int]:
        names, tags = super().names(row)
        return [name.translate(_SHOW) for name in names], tags

    def _row(self, line: str) -> Row | UnfitError:
        try:
            series, fields, *stamp = filter(None, line.split(" "))
            tags, labels = self._series.get(series) or self._learn(series)
            parts = fields.replace("=", ",").split(",")
            if len(parts) != 2 * fields.count("=") or stamp[1:]:
                raise ValueError
            try:
                values: list[Any] = [*map(float, parts[1::2])]
            except ValueError:
                values = [*map(_value, parts[1::2])]
            return (tags, *parts[::2]), [*labels, *values, int(stamp[0]) if stamp else None]
        except ValueError:
            shown = line[:80].translate(_SHOW)
            return UnfitError(Reason.BAD_FORMAT, f"{shown!r} is not `measurement,tag=a field=1 timestamp`")

    def _learn(self, series: str) -> tuple[tuple[str, ...], list[str]]:
        measurement, *pairs = series.split(",")
        tags = dict(pair.split("=", 1) for pair in pairs)
        labels = [label.translate(_SHOW) for label in (measurement, *tags.values())]
        return self._series.keep(series, (tuple(tags), labels), 2 * len(series) + 120 * len(pairs))


def _value(text: str) -> float | str | bool:
    if len(text) > 1 and text[0] == text[-1] == '"':
        return text[1:-1].translate(_SHOW)
    return text[0] in "tT" if text in _BOOLEANS else float(text[:-1] if text.endswith(("i", "u")) else text)
