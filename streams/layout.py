"""Which node and feature each of a record's values belongs to."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import hypot
from operator import itemgetter
from typing import Any

from msgode.streams.mapping import Mapping, listed
from msgode.streams.records import LONE, MAX_VALUE, Features, Reason, UnfitError, check_size
from msgode.streams.roles import matcher, short

HOLE = -1


@dataclass(frozen=True, slots=True)
class Channel:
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
    """Takes the values in `order`, and two holes, so that there are always several."""

    def nodes(self, values: list[Any]) -> dict[str, list[float | None]] | None:
        """`values` end in None, for the holes. Returns None unless all that it takes are missing or sane numbers."""
        cells, nodes = [*self.pick(values)], {}
        try:
            if not (hypot(*filter(None, cells)) <= MAX_VALUE or all(abs(cell or 0) <= MAX_VALUE for cell in cells)):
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
        self._features = {name.casefold(): (at, len(mapping.features)) for at, name in enumerate(mapping.features)}
        self._nodes = {name.casefold(): name for name in mapping.nodes}
        self._listed = {
            name.casefold(): (node, at, len(listed(names)))
            for node, names in (mapping.nodes.items() if isinstance(mapping.nodes, dict) else ())
            for at, name in enumerate(listed(names))
        }

    def channels(self, fields: Iterable[tuple[int, str]], node: str, feature: str, *, tagged: bool) -> list[Channel]:
        """`node` and `feature` are what the record's own fields say, if anything. A `tagged` node is never split.

        In a record about one sensor, a field called `value` is the reading, and any others only describe it.
        """
        fields, root = list(fields), (self._value or LONE * (bool(node) and not tagged)).casefold()
        inside = [(at, name[len(root) + 1 :]) for at, name in fields if f"{name.casefold()}.".startswith(f"{root}.")]
        if rooted := bool(root and (inside or self._value)):
            fields = inside
        channels = []
        for at, name in fields:
            own = ".".join(part for part in (feature, name) if part and part != LONE)
            whole = ".".join(filter(None, (node, own))) or LONE
            owner = node
            if not node or not (own or tagged):
                owner, _, own = whole.rpartition(self._split) if self._split else ("", "", "")
                owner, own = (owner, own) if owner and own else (whole, "")
            declared = rooted or whole.casefold() in self._listed or own.casefold() in self._features
            channels.append(Channel(at, owner, own or LONE, whole, declared))
        return channels

    def wanted(self, channel: Channel) -> bool:
        if self._listed:
            return channel.name.casefold() in self._listed and not self._ignored(channel.name)
        return not (
            self._ignored(channel.name)
            or (self._nodes and channel.node.casefold() not in self._nodes)
            or (self._features and channel.feature != LONE and channel.feature.casefold() not in self._features)
        )

    def missing(self, channels: Sequence[Channel]) -> list[str]:
        """What the mapping names and `channels` lack."""
        if self._listed:
            return sorted(self._listed.keys() - {channel.name.casefold() for channel in channels})
        nodes, features = ({getattr(own, part).casefold() for own in channels} for part in ("node", "feature"))
        return sorted((self._nodes.keys() - nodes) | (self._features.keys() - features))

    def arrange(self, channels: Iterable[Channel], *, fixed: bool = False) -> Layout:
        """With `fixed`, every record has these channels. Raises UnfitError past a limit."""
        rows: dict[str, list[int]] = defaultdict(list)
        names: dict[str, list[str]] = defaultdict(list)
        for channel in filter(self.wanted, channels):
            node, feature = self._nodes.get(channel.node.casefold(), channel.node), short(channel.feature)
            if self._listed or self._features:
                node, at, width = self._listed.get(channel.name.casefold()) or (
                    node,
                    *self._features.get(feature.casefold(), (0, 1)),
                )
                if len(rows.setdefault(node, [HOLE] * width)) != width:
                    raise UnfitError(Reason.WRONG_WIDTH, f"node {node[:80]!r} has both features and a lone value")
                rows[node][at] = channel.at
            elif not fixed and feature in names[node]:
                rows[node][names[node].index(feature)] = channel.at
            else:
                rows[node].append(channel.at)
                names[node].append(feature)
            check_size(len(rows), len(rows[node]))
        check_size(len(rows), max(map(len, rows.values()), default=0))
        spans = (slice(*ends) for ends in pairwise(accumulate(map(len, rows.values()), initial=0)))
        features = None if fixed else {node: tuple(own) for node, own in names.items()} or None
        order, nodes = [at for row in rows.values() for at in row], map(short, rows)
        return Layout(order, list(zip(nodes, spans, strict=True)), features, itemgetter(*order, HOLE, HOLE))
