"""The nodes that a run has met, and the place of each of their values."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct, field

from msgode.streams.records import LONE, Features, Observation, Reason, UnfitError, check_size


def by_name(names: Iterable[str]) -> list[str]:
    """Sorted, with `s2` before `s10`."""
    from natsort import natsorted

    return natsorted(sorted(names))


class Roster(Struct):
    """Newcomers are put at the end, and `settle` sorts them in. After that, a value keeps its place in its node."""

    columns: dict[str, int] = field(default_factory=dict)
    widest: int = 0
    settled: bool = False
    nodes: tuple[str, ...] = ()
    widths: tuple[int, ...] = ()
    named: Features | None = None
    """These three are as they were when it was last settled."""
    _widths: dict[str, int] = field(default_factory=dict)
    _names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    _fullest: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each newcomer, the most names that one observation gave."""

    def check(self, observation: Observation) -> None:
        """Raise UnfitError unless the observation's nodes can join."""
        widths, named = self._widths, observation.features
        new = {name: len(row) for name, row in observation.nodes.items() if widths.get(name) != len(row)}
        if not new and (not named or named.items() <= self._names.items()):
            return
        named = named or {}
        for name in named.keys() & self._names.keys():
            new[name] = len({*self._names[name], *named[name]})
        new = {name: width for name, width in new.items() if widths.get(name) != width}
        for name in new:
            if name in widths and not (name in named and name in self._names):
                detail = f"node {name!r} had {widths[name]} values and now has {new[name]}"
                raise UnfitError(Reason.WRONG_WIDTH, detail)
        if new:
            check_size(len(widths) + sum(name not in widths for name in new), max(self.widest, *new.values()))

    def enrol(self, observation: Observation) -> Mapping[str, Sequence[float | None]]:
        """A checked observation's values, each at its place in its node."""
        nodes, named = observation.nodes, observation.features
        if not nodes.keys() <= self._widths.keys():
            for name, row in nodes.items():
                if name not in self._widths:
                    self.columns[name] = len(self.columns)
                    self._widen(name, len(row))
                    if named and name in named:
                        self._names[name] = self._fullest[name] = named[name]
        if not named or named.items() <= self._names.items():
            return nodes
        return {
            name: self._spread(name, named[name], row) if name in named and name in self._names else row
            for name, row in nodes.items()
        }

    def settle(self) -> tuple[list[int], list[list[int]]]:
        """Sort the nodes. Returns the column that each had, and the places that its values had.

        A newcomer's features take the order of an observation that gave them all, or else of their names.
        """
        self.nodes = tuple(sorted(self.columns))
        columns, places = [self.columns[name] for name in self.nodes], []
        for name in self.nodes:
            own = list(range(self.widest))
            if fullest := self._fullest.pop(name, None):
                before = self._names[name]
                self._names[name] = fullest if len(fullest) == len(before) else tuple(by_name(before))
                own[: len(before)] = map(before.index, self._names[name])
            places.append(own)
        self.columns = {name: column for column, name in enumerate(self.nodes)}
        self.widths, self.settled = tuple(self._widths[name] for name in self.nodes), True
        self.named = {name: names for name, names in sorted(self._names.items()) if names != (LONE,)} or None
        return columns, places

    def _spread(self, node: str, names: tuple[str, ...], row: Sequence[float | None]) -> list[float | None]:
        known = self._names[node]
        if new := [name for name in names if name not in known]:
            known = self._names[node] = (*known, *new)
            self._widen(node, len(known))
        if len(names) > len(self._fullest.get(node, names)):
            self._fullest[node] = names
        spread: list[float | None] = [None] * len(known)
        for name, value in zip(names, row, strict=True):
            spread[known.index(name)] = value
        return spread

    def _widen(self, node: str, width: int) -> None:
        self._widths[node], self.widest, self.settled = width, max(self.widest, width), False
