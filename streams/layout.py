"""Which node and feature each of a record's values belongs to."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import hypot
from operator import itemgetter
from typing import Any

from msgspec import Struct

from msgode.streams.mapping import Mapping, listed
from msgode.streams.records import LONE, MAX_FEATURES, MAX_NODES, MAX_VALUE, Features, Reason, UnfitError, check_size
from msgode.streams.roles import matcher, short

HOLE = -1


class Channel(Struct, frozen=True, gc=False):
    at: int
    """Its place among the record's values."""
    node: str
    feature: str
    name: str
    """What `input.nodes` and `input.ignore` know it by."""
    declared: bool
    """The mapping says that it is a reading, so text in it is a fault."""


@dataclass(frozen=True, slots=True)
class Layout:
    order: list[int]
    """The places of the values, node after node. HOLE stands for a feature that the record does not have."""
    spans: list[tuple[str, slice]]
    """Each node's part of that."""
    features: Features | None
    """None where every record gives each feature the same place."""
    pick: Callable[[list[Any]], tuple[Any, ...]]
    """Takes the values in `order`, and then the first again, so that there are always several."""
    holes: bool

    def nodes(self, values: list[Any], *, clean: bool = False) -> dict[str, list[float | None]] | None:
        """`values` end in None, for the holes. Unless they are `clean`, a NaN or a large one gives None."""
        cells, nodes = [*self.pick(values)], {}
        try:
            if not (clean or hypot(*(filter(None, cells) if self.holes else cells)) <= MAX_VALUE):
                return None
        except OverflowError:
            return None
        for node, span in self.spans:
            nodes[node] = cells[span]
        return nodes


class Arranger:
    """Lays records out as the mapping says."""

    def __init__(self, mapping: Mapping) -> None:
        self._split, self._ignored = mapping.split, matcher(listed(mapping.ignore))
        self._value = mapping.value
        self._features = {name: (at, len(mapping.features)) for at, name in enumerate(mapping.features)}
        self._nodes = set(mapping.nodes)
        self._listed = {
            name: (node, at, len(listed(names)))
            for node, names in (mapping.nodes.items() if isinstance(mapping.nodes, dict) else ())
            for at, name in enumerate(listed(names))
        }
        self._spellings = [
            {name.casefold(): name for name in own} for own in (self._nodes, self._features, self._listed)
        ]

    def channels(self, fields: Iterable[tuple[int, str]], node: str, feature: str, *, tagged: bool) -> list[Channel]:
        """`node` and `feature` are what the record's own fields say, if anything. A `tagged` node is never split.

        In a record about one sensor, a field called `value` is the reading, and any others only describe it.
        """
        fields, root = list(fields), (self._value or LONE * (bool(node) and not tagged)).casefold()
        inside = [(at, name[len(root) + 1 :]) for at, name in fields if f"{name.casefold()}.".startswith(f"{root}.")]
        if rooted := bool(root and (inside or self._value)):
            fields = inside
        parts = [
            self._parts(node, ".".join(filter(None, (feature, name * (name != LONE)))), tagged) for _, name in fields
        ]
        if parts and (self._nodes or self._features):
            known = self._nodes, self._features, self._listed
            parts = [*zip(*map(_respelled, zip(*parts, strict=True), known, self._spellings), strict=True)]
        return [
            Channel(at, owner, own, whole, rooted or whole in self._listed or own in self._features)
            for (at, _), (owner, own, whole) in zip(fields, parts, strict=True)
        ]

    def wanted(self, channel: Channel) -> bool:
        if self._listed:
            return channel.name in self._listed and not self._ignored(channel.name)
        return not (
            self._ignored(channel.name)
            or (self._nodes and channel.node not in self._nodes)
            or (self._features and channel.feature != LONE and channel.feature not in self._features)
        )

    def missing(self, channels: Sequence[Channel]) -> list[str]:
        """What the mapping names and `channels` lack."""
        if self._listed:
            return sorted(self._listed.keys() - {channel.name for channel in channels})
        nodes, features = {own.node for own in channels}, {own.feature for own in channels}
        return sorted((self._nodes - nodes) | (self._features.keys() - features))

    def arrange(self, channels: Iterable[Channel], *, fixed: bool = False) -> Layout:
        """With `fixed`, every record has these channels. Raises UnfitError past a limit."""
        rows: dict[str, list[int]] = defaultdict(list)
        names: dict[str, list[str]] = defaultdict(list)
        for channel in filter(self.wanted, channels):
            node, feature = channel.node, short(channel.feature)
            if self._listed or self._features:
                node, at, width = self._listed.get(channel.name) or (node, *self._features.get(feature, (0, 1)))
                if len(rows.setdefault(node, [HOLE] * width)) != width:
                    raise UnfitError(Reason.WRONG_WIDTH, f"node {node[:80]!r} has both features and a lone value")
                rows[node][at] = channel.at
            elif not fixed and feature in names[node]:
                rows[node][names[node].index(feature)] = channel.at
            else:
                rows[node].append(channel.at)
                names[node].append(feature)
            if len(rows) > MAX_NODES or len(rows[node]) > MAX_FEATURES:
                break
        check_size(len(rows), max(map(len, rows.values()), default=0))
        spans = (slice(*ends) for ends in pairwise(accumulate(map(len, rows.values()), initial=0)))
        features = None if fixed else {node: tuple(own) for node, own in names.items()} or None
        order, nodes = [at for row in rows.values() for at in row], map(short, rows)
        pick = itemgetter(*order, order[0]) if order else itemgetter(HOLE, HOLE)
        return Layout(order, list(zip(nodes, spans, strict=True)), features, pick, HOLE in order or not order)

    def _parts(self, node: str, feature: str, tagged: bool) -> tuple[str, str, str]:
        """A channel's node, feature and name."""
        whole = f"{node}.{feature}" if node and feature else node or feature or LONE
        if not node or not (feature or tagged):
            node, _, feature = whole.rpartition(self._split) if self._split else ("", "", "")
            if not (node and feature):
                return whole, LONE, whole
        return node, feature or LONE, whole


def _respelled(names: Sequence[str], known: Container[str], spellings: dict[str, str]) -> list[str]:
    """In the mapping's letter case, unless that spelling is there too, as V may be beside v."""
    present = set(names)
    others = (name if name in known else spellings.get(name.casefold(), name) for name in names)
    return [name if other in present else other for name, other in zip(names, others, strict=True)]
