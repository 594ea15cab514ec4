"""What the fields of one shape of row mean. It is worked out once, so that each row needs only lookups."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from operator import itemgetter
from types import NoneType
from typing import Any
from uuid import UUID

from msgode.streams.formats.parser import Parser, Row
from msgode.streams.mapping import Mapping
from msgode.streams.records import LONE, MAX_FIELDS, Reason, UnfitError
from msgode.streams.roles import Roles, assign, sample

SUPPLIED = ["$key", "$topic", "$file", "$timestamp"]
"""Fields that come from where a record was found. They follow its own."""
_LABELS = str, int, float, bool, UUID, NoneType
_TIMES = str, int, float, datetime, date, time, NoneType


@dataclass(frozen=True, slots=True, eq=False)
class Plan:
    names: list[str]
    kinds: list[type]
    roles: Roles
    node: list[int]
    labels: Callable[[list[Any]], Hashable] | None
    """Picks the fields that name the node and the feature."""
    tagged: bool
    fields: list[int]
    """Those that may hold a reading."""
    texts: list[int]
    """Those of them that may hold a number in another type."""
    doubt: str | None
    """Why the row's stream cannot be taken to be its key or its topic."""
    stamped: bool
    """Its time is Kafka's."""
    steady: bool
    """Its time is the format's own, and its tags say all the rest."""


def plan_for(row: Row, parser: Parser, mapping: Mapping) -> Plan:
    """Raises UnfitError."""
    if len(row[1]) > MAX_FIELDS:
        raise UnfitError(Reason.TOO_LARGE, f"a message may have at most {MAX_FIELDS} fields")
    names, tags = parser.names(row)
    names, kinds = names + SUPPLIED, [*map(type, row[1]), str, str, str, int]
    roles = assign(names, mapping, parser.streams, parser.times)
    _require(roles.time, _TIMES, names, kinds, Reason.BAD_TIME)
    _require([*roles.stream, *roles.run, *roles.node, *roles.feature], _LABELS, names, kinds, Reason.BAD_FIELD)
    node, fields = roles.node, [at for at in roles.rest if at >= tags]
    if tags and mapping.node is None:
        node = [0, *sorted((at for at in roles.rest if at < tags), key=names.__getitem__)]
    texts, doubt = [at for at in fields if kinds[at] in (str, Decimal) and not tags], None
    if unused := [names[at] for at in texts if names[at].casefold() != (mapping.value or LONE).casefold()]:
        doubt = (
            f"no field names the stream, and {sample(unused)} may tell devices or sensors apart: "
            "set input.stream, input.node or input.stream_name"
        )
    stamped = [names[at] for at in roles.time] == ["$timestamp"]
    naming = [*node, *roles.feature]
    steady = roles.time == [len(row[1]) - 1] and all(at < tags for at in (*roles.stream, *roles.run, *naming))
    labels = itemgetter(*naming) if naming else None
    return Plan(names, kinds, roles, node, labels, bool(tags), fields, texts, doubt, stamped, steady)


def _require(places: list[int], allowed: Sequence[type], names: list[str], kinds: list[type], reason: Reason) -> None:
    for at in places:
        if kinds[at] not in allowed:
            raise UnfitError(reason, f"field {names[at][:80]!r} cannot be a {kinds[at].__name__}")
