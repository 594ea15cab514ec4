"""Which fields of a message, or columns of a table, give its stream, its time and its sensor."""

import fnmatch
import glob
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from msgode.streams.mapping import Mapping, listed
from msgode.streams.records import MAX_NAME, Reason, UnfitError

TIME_FIELDS = ("time", "timestamp", "datetime", "t", "date", "ts")
STREAM_FIELDS = ("stream", "device", "device_id", "deviceid", "host")
BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
"""Texts that mean a missing value."""
_UNNAMED = {"", "$key", "$topic", "$file", "$timestamp", "$measurement", "$base", "$time"}


@dataclass(frozen=True, slots=True)
class Roles:
    """Places among the fields. A role that no field has is empty."""

    stream: list[int]
    run: list[int]
    time: list[int]
    node: list[int]
    feature: list[int]
    rest: list[int]
    """The fields that have no role, and are neither ignored nor supplied by us."""


def assign(names: Sequence[str], mapping: Mapping, streams: Sequence[str], times: Sequence[str]) -> Roles:
    """The first of `streams` and of `times` that is there stands in for the setting. Raises UnfitError."""
    places = {name.casefold(): at for at, name in reversed(list(enumerate(names)))}
    exact = {name: at for at, name in reversed(list(enumerate(names)))}
    settings = mapping.stream, mapping.run, mapping.time, mapping.node, mapping.feature, mapping.value, mapping.ignore
    spoken_for = {name.casefold() for given in settings for name in listed(given)}

    def find(setting: str, usual: Sequence[str] = ()) -> list[int]:
        if (given := getattr(mapping, setting)) is None:
            found = [exact.get(name, places[name]) for name in usual if name in places and name not in spoken_for]
            # Beside any other name for the time, T is a temperature.
            return sorted(found, key=lambda at: names[at] == "T")[:1]
        for name in listed(given):
            if name.casefold() not in places:
                advice = "; to give the stream that name, set input.stream_name" * (setting == "stream")
                detail = f"there is no field {name!r}, which input.{setting} names, among {sample(names)}{advice}"
                raise UnfitError(Reason.BAD_FIELD, detail)
        return [exact.get(name, places[name.casefold()]) for name in listed(given)]

    stream, run, time = find("stream", streams), find("run", ("run",)), find("time", times)
    node, feature = find("node"), find("feature")
    if not (time or mapping.rate):
        raise UnfitError(
            Reason.BAD_FIELD,
            f"there is no time column or field ({', '.join(TIME_FIELDS)}) among {sample(names)}: set input.time to "
            "its name, or input.rate to the samples per second",
        )
    taken, ignored = {*stream, *run, *time, *node, *feature}, matcher(listed(mapping.ignore))
    rest = [at for at, name in enumerate(names) if name not in _UNNAMED and at not in taken and not ignored(name)]
    return Roles([] if mapping.stream_name else stream, run, [] if mapping.rate else time, node, feature, rest)


@cache
def matcher(patterns: tuple[str, ...]) -> Callable[[str], object]:
    """Whether a name is one of `patterns`, in which * is any text, or lies inside one as `a.x` does in `a`."""
    globs = (glob.escape(pattern).replace("[*]", "*") + inside for pattern in patterns for inside in ("", ".*"))
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)", re.IGNORECASE).match


def short(name: str) -> str:
    if len(name) > MAX_NAME:
        raise UnfitError(Reason.TOO_LARGE, f"a name may have at most {MAX_NAME} characters: {name[:40]!r}")
    return name


def sample(names: Sequence[str]) -> str:
    return repr(", ".join([name[:40] for name in names if name not in _UNNAMED][:12]))
