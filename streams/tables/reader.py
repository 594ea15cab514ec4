"""A table's rows as observations, sorted by time."""

import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from gzip import BadGzipFile
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any

import duckdb

from msgode.streams.layout import HOLE, Arranger, Layout
from msgode.streams.mapping import Input
from msgode.streams.memo import Memo
from msgode.streams.metronome import Metronome
from msgode.streams.records import MAX_VALUE, InputError, Observation, Origin, Reason, Record, Rejection, UnfitError
from msgode.streams.roles import short
from msgode.streams.tables import numbers, order
from msgode.streams.tables.cells import Cells
from msgode.streams.tables.sheet import open_sheet
from msgode.streams.tables.stage import Stage


def read_table(path: Path, files: Mapping[str, Path], mapping: Input, home: str) -> Iterator[Record]:
    """The `files` of the recording `path`, by name, as one table. `home` is the stream of rows that name none."""
    with TemporaryDirectory() as scratch, TemporaryFile() as cells:
        config = {"autoinstall_known_extensions": "false", "temp_directory": scratch, "threads": "1"}
        with duckdb.connect(config=dict(config)) as database:
            database.execute("set enable_progress_bar = false")
            database.execute("set TimeZone = ?", [mapping.zone])
            stage, culprit = Stage(database, mapping), path
            try:
                for number, (name, culprit) in enumerate(files.items()):
                    if any((sheet := open_sheet(database, culprit, mapping, Path(scratch))).names):
                        stage.add(number, name, sheet)
                culprit = path
                records = _Table(database, stage, mapping).records(list(files), mapping.stream_name or home, cells)
                narrow = bool(mapping.node or mapping.feature)
                yield from map(Metronome(mapping.rate, narrow=narrow).stamp, records) if mapping.rate else records
            except (InputError, UnfitError) as error:
                raise InputError(f"{culprit}: {error}") from None
            except (duckdb.Error, UnicodeError, EOFError, BadGzipFile, zlib.error) as error:
                if isinstance(error, UnicodeError) or "Invalid unicode" in str(error):
                    raise InputError(f"{culprit} is not {mapping.encoding} text: set input.encoding") from None
                lines = [line for line in str(error).splitlines() if line.strip()]
                raise InputError(f"{culprit} cannot be read as a table: {' '.join(lines[:3])[:400]}") from None


class _Table:
    def __init__(self, database: duckdb.DuckDBPyConnection, stage: Stage, mapping: Input) -> None:
        if not stage.headers:
            raise InputError("it is empty")
        self._database, self._mapping, self._headers = database, mapping, list(stage.headers)
        self._arranger, self._clock = Arranger(mapping), mapping.clock
        self._layouts: Memo[Layout] = Memo()
        self._keys = [_keys(names) for names in self._headers]
        # The first file to have a column gives its spelling and its place.
        self._names: dict[str, str] = {}
        for keys, names in zip(self._keys, self._headers, strict=True):
            self._names |= {key: name for key, name in zip(keys, names, strict=True) if key not in self._names}
        self._keep_numeric()
        order.add_times(database, mapping, stage.time)

    def records(self, files: Sequence[str], home: str, scratch: IO[bytes]) -> Iterator[Record]:
        mapping, links = self._mapping, self._mapping.links
        sortable = not mapping.rate and order.sortable(self._database, self._headers)
        cells = Cells(self._database, scratch, numbers.values(mapping.decimal), max(map(len, self._headers)))
        rows = self._database.execute(
            f"""select rows.rowid, file, row, header, stream, run, node, feature, stamp, number, date, ragged
            from rows join (select run as own, min(rowid) as start from rows group by run)
            on run is not distinct from own
            order by start, {"coalesce(number, date), stream, " * sortable} rows.rowid"""
        )
        while batch := rows.fetchmany(2048):
            for rowid, file, row, header, stream, run, node, feature, stamp, number, date, ragged in batch:
                origin = Origin(files[file], 0, row)
                try:
                    if ragged:
                        raise UnfitError(Reason.WRONG_WIDTH, "the row has more cells than the header")
                    t = 0.0 if mapping.rate else self._seconds(stamp, number, date)
                    layout = self._layouts.get((header, node, feature)) or self._lay_out(header, node, feature)
                    stream, run = short(stream or home), run and short(run)
                except UnfitError as error:
                    yield Rejection(error.reason, str(error), origin)
                    continue
                values = cells.row(rowid)
                values.append(None)
                if (nodes := layout.nodes(values)) is None:
                    yield from self._cleaned(values, layout, header, origin)
                    nodes = layout.nodes(values, clean=True) or {}
                yield Observation(stream, t, nodes, links if nodes else None, run, origin, layout.features)

    def _keep_numeric(self) -> None:
        mapping, keys = self._mapping, list(self._names)
        columns = numbers.survey(self._database, self._keys, mapping.decimal)
        node = "node" * bool(mapping.node or mapping.feature)
        channels = self._arranger.channels(enumerate(self._names.values()), node, "", tagged=False)
        channels = [channel for channel in channels if node or self._arranger.wanted(channel)]
        if not node and (missing := self._arranger.missing(channels)):
            raise InputError(f"there is no column for {missing[0]!r}, which the mapping names")
        found = numbers.numeric(((keys[own.at], columns[keys[own.at]]) for own in channels), mapping.decimal)
        # An empty column keeps its place among a node's features.
        live = {own.node for own in channels if keys[own.at] in found and not node}
        found |= {keys[own.at] for own in channels if own.node in live and not columns[keys[own.at]].filled}
        kept = [keys[own.at] for own in channels if keys[own.at] in found or own.declared]
        self._names = {key: self._names[key] for key in kept}
        if not kept:
            raise InputError("it has no column of numbers besides the time")
        if not node:
            self._lay_out(0, None, None)

    def _lay_out(self, header: int, node: str | None, feature: str | None) -> Layout:
        if (self._mapping.node and not node) or (self._mapping.feature and not feature):
            raise UnfitError(Reason.BAD_FIELD, "the row does not say which sensor it is from")
        places = {key: at for at, key in enumerate(self._keys[header])}
        fields = [(places.get(key, HOLE), name) for key, name in self._names.items()]
        channels = self._arranger.channels(fields, node or "", feature or "", tagged=False)
        layout = self._arranger.arrange(channels, fixed=not (node or feature))
        return self._layouts.keep((header, node, feature), layout, 200 * len(layout.order))

    def _seconds(self, stamp: str | None, number: float | None, date: float | None) -> float:
        if number is not None:
            try:
                # A float has too few digits for nanoseconds since 1970.
                return self._clock.seconds(int(stamp) if number > 1e15 and stamp and stamp.isdecimal() else number)
            except ValueError as error:
                raise UnfitError(Reason.BAD_TIME, f"the time {stamp!r:.80} cannot be used: {error}") from None
        # An earlier year comes from a date with a two-digit year, like 02/01/24.
        if date is None or not -1e10 < date < 1e12:
            detail = f"the time {stamp!r:.80} is no number or date with a four-digit year: see input.time_format"
            raise UnfitError(Reason.BAD_TIME, detail)
        return date

    def _cleaned(self, values: list[Any], layout: Layout, header: int, origin: Origin) -> Iterator[Rejection]:
        for at in layout.order:
            if (value := values[at]) and not abs(value) <= MAX_VALUE:
                values[at] = None
                if value == value:
                    detail = f"column {self._headers[header][at]!r} holds no usable number"
                    yield Rejection(Reason.BAD_VALUE, detail, origin)


def _keys(names: Sequence[str]) -> list[str]:
    """What makes columns of different files the same. A name may be there twice."""
    seen: Counter[str] = Counter()
    keys = []
    for name in map(str.casefold, names):
        keys.append(f"{name} ({seen[name] + 1})" if seen[name] else name)
        seen[name] += 1
    return keys
