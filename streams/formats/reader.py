"""A format's rows as observations."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from decimal import Decimal
from types import NoneType
from typing import Any

from msgode.streams.formats.parser import Parser, Row
from msgode.streams.formats.plan import SUPPLIED, Plan, plan_for
from msgode.streams.layout import Arranger, Layout
from msgode.streams.mapping import Mapping, listed
from msgode.streams.memo import Memo
from msgode.streams.records import MAX_NAME, MAX_VALUE, Observation, Origin, Reason, Record, Rejection, UnfitError
from msgode.streams.roles import BLANKS, sample, short

_NUMBER = re.compile(r"\s*+[-+]?(\d++\.?\d*+|\.\d++)([eE][-+]?\d++)?\s*+", re.ASCII)


class Reader:
    def __init__(self, mapping: Mapping, parser: Parser, home: str | None) -> None:
        """`home` is the stream of records that name none. Without it, that is their key or their topic."""
        self._mapping, self._parser, self._home = mapping, parser, home
        self._clock, self._links, self._arranger = mapping.clock, mapping.links, Arranger(mapping)
        given = mapping.stream, mapping.run, mapping.time, mapping.node, mapping.feature
        self._supplies = any(name.casefold() in SUPPLIED for names in given for name in listed(names))
        self._plans: Memo[Plan] = Memo()
        self._layouts: Memo[tuple[Layout, bool]] = Memo()
        """Each with whether all its values are of a number's type."""

    def read(self, rows: Callable[[Origin], Sequence[Row | UnfitError]], origin: Origin) -> list[Record]:
        """An error among the `rows` stands for a bad part of the record. One that is raised rejects all of it."""
        records: list[Record] = []
        faults: list[UnfitError] = []
        try:
            found = rows(origin)
        except UnfitError as error:
            return rejections([error], origin)
        for row in found:
            try:
                if isinstance(row, UnfitError):
                    faults.append(row)
                elif observed := self.observe(row, origin, faults):
                    records.append(observed[0])
            except UnfitError as error:
                faults.append(error.with_traceback(None))
        return records + rejections(faults, origin) if faults else records

    def observe(self, row: Row, origin: Origin, faults: list[UnfitError]) -> tuple[Observation, Plan, Layout] | None:
        """Raises UnfitError for a bad row. A bad value is added to `faults`, and costs only itself."""
        shape, values = row
        plan = self._plans.get(shape) or self._plan(shape, row)
        if plan.texts and (quoted := [at for at in plan.texts if _is_number(values[at])]):
            for at in quoted:
                values[at] = float(values[at])
            key: Hashable = plan, *quoted
            plan = self._plans.get(key) or self._plan(key, row)
        if self._supplies:
            values += _key(origin), origin.topic, origin.topic, origin.timestamp
        values.append(None)  # What a layout's holes point to.

        roles = plan.roles
        stream = values[roles.stream[0]] if len(roles.stream) == 1 else None
        if type(stream) is not str or not 0 < len(stream) <= MAX_NAME:
            stream = self._mapping.stream_name or self._stream(plan, values, origin)
        run = _label(plan, values, roles.run) or None if roles.run else None
        t = self._seconds(plan, values, origin) if roles.time else 0.0

        key = (plan, plan.labels(values)) if plan.labels else plan
        layout, typed = self._layouts.get(key) or self._lay_out(key, plan, values)
        if not typed or (nodes := layout.nodes(values)) is None:
            before = len(faults)
            for at in layout.order:
                values[at] = _number(values[at], plan.names[at], faults)
            if len(faults) > before and all(values[at] is None for at in layout.order):
                return None
            nodes = layout.nodes(values, clean=True) or {}
        return Observation(stream, t, nodes, self._links if nodes else None, run, origin, layout.features), plan, layout

    def _stream(self, plan: Plan, values: list[Any], origin: Origin) -> str:
        if stream := _label(plan, values, plan.roles.stream, required=bool(self._mapping.stream)):
            return stream
        if plan.doubt and self._mapping.stream is None:
            raise UnfitError(Reason.BAD_FIELD, plan.doubt)
        if self._home or plan.tagged or not (key := _key(origin)) or key == _label(plan, values, plan.node):
            return self._home or origin.topic
        return short(key)

    def _seconds(self, plan: Plan, values: list[Any], origin: Origin) -> float:
        places = plan.roles.time
        time = " ".join(str(values[at]) for at in places) if places[1:] else values[places[0]]
        if plan.stamped or (time is None and plan.tagged):
            if origin.timestamp is None:
                raise UnfitError(Reason.BAD_TIME, "the record has no timestamp")
            return origin.timestamp / 1000
        try:
            return self._clock.seconds(time)
        except (ValueError, OverflowError, TypeError) as error:
            cause = error if type(time) in (int, float) else "it is no number or ISO 8601 date: see input.time_format"
            detail = f"the time {time!r:.80} cannot be used: {cause}"
            raise UnfitError(Reason.BAD_TIME, detail) from None

    def _plan(self, key: Hashable, row: Row) -> Plan:
        plan = plan_for(row, self._parser, self._mapping)
        self._plans.keep(key, plan, sum(2 * len(name) + 200 for name in plan.names))
        if len(self._plans) == 1:
            self._layouts.clear()  # Their keys would keep the old plans alive.
        return plan

    def _lay_out(self, key: Hashable, plan: Plan, values: list[Any]) -> tuple[Layout, bool]:
        node, feature = (_label(plan, values, places, required=True) for places in (plan.node, plan.roles.feature))
        fields = [(at, plan.names[at]) for at in plan.fields]
        channels = self._arranger.channels(fields, node, feature, tagged=plan.tagged)
        usable = [own for own in channels if plan.kinds[own.at] in (int, float, NoneType) or own.declared]
        # A sensor that the mapping leaves out is no fault, and nor is a point that holds only text.
        if not (plan.tagged or any(map(self._arranger.wanted, usable)) or (node and usable)):
            names = sample([name for _, name in fields])
            raise UnfitError(Reason.BAD_FIELD, f"no field that the mapping takes holds a number, among {names}")
        present = [own for own in usable if plan.kinds[own.at] is not NoneType]
        typed = all(plan.kinds[own.at] in (int, float) for own in present)
        layout = self._arranger.arrange(present)
        return self._layouts.keep(key, (layout, typed), 300 * len(layout.order))


def _is_number(value: str | Decimal) -> bool:
    return value.is_finite() if isinstance(value, Decimal) else bool(_NUMBER.fullmatch(value))


def _number(value: object, name: str, faults: list[UnfitError]) -> float | None:
    if isinstance(value, str) and _is_number(value):
        value = float(value)
    if isinstance(value, int | float) and abs(value) <= MAX_VALUE:
        return float(value)
    if not (value is None or value != value or (isinstance(value, str) and value.strip().lower() in BLANKS)):
        faults.append(UnfitError(Reason.BAD_VALUE, f"field {name[:80]!r} holds no number within {MAX_VALUE:g} of zero"))
    return None


def _key(origin: Origin) -> str | None:
    return origin.key.decode(errors="backslashreplace") if origin.key else None


def _label(plan: Plan, values: list[Any], places: list[int], *, required: bool = False) -> str:
    for at in places if required else ():
        if values[at] in (None, ""):
            raise UnfitError(Reason.BAD_FIELD, f"field {plan.names[at][:80]!r} is empty")
    return short("/".join(str(values[at]) for at in places if values[at] is not None))


def rejections(faults: list[UnfitError], origin: Origin) -> list[Record]:
    """One for each reason, since each carries the whole record."""
    first = {fault.reason: fault for fault in reversed(faults)}
    return [
        Rejection(reason, str(first[reason])[:1000] + f" (and {count - 1} more in the record)" * (count > 1), origin)
        for reason, count in Counter(fault.reason for fault in faults).items()
    ]
