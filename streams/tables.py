"""Delimited text with a header as observations. DuckDB works out the dialect and sorts the rows."""

import glob
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from msgode.streams.mapping import Input
from msgode.streams.records import MAX_VALUE, InputError, Observation, Origin, Reason, Record, Rejection

TIME_COLUMNS = ("t", "time", "timestamp", "datetime", "date")
_PLAIN_DAYS = ("%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y")
_CLOCKS = (" %H:%M:%S", " %H:%M:%S.%f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", "")
_BLANKS = "('', 'na', 'n/a', '#n/a', 'nan', 'null', 'none', '-')"


def read_table(path: Path, mapping: Input) -> Iterator[Record]:
    with TemporaryDirectory() as scratch:
        config = {"autoinstall_known_extensions": "false", "temp_directory": scratch, "threads": "1"}
        with duckdb.connect(config=dict(config)) as database:
            try:
                yield from _Table(database, path, mapping).records()
            except duckdb.Error as error:
                lines = [line for line in str(error).splitlines() if line.strip()]
                raise InputError(f"{path} cannot be read as a table: {' '.join(lines[:3])[:400]}") from None


class _Table:
    """The file's columns are renamed c0, c1 and so on, so that no text of the user's is ever part of a query."""

    def __init__(self, database: duckdb.DuckDBPyConnection, path: Path, mapping: Input) -> None:
        self._database, self._path, self._mapping = database, path, mapping
        database.execute("set enable_progress_bar = false")
        database.execute("set TimeZone = ?", [mapping.zone])
        file = database.read_csv(
            glob.escape(str(path.resolve())), all_varchar=True, header=False, null_padding=True, strict_mode=False
        )
        file.project(", ".join(f"trim(#{at + 1}) as c{at}" for at in range(len(file.columns)))).create_view("file")
        database.execute("create table cells as select row_number() over () as row, * from file")
        # Spreadsheets pad a title to the table's width. The header names the time, or else is the first full row.
        top = database.execute("select * from cells order by row limit 20").fetchall()
        if not top:
            raise InputError(f"{path} is empty")
        times = {mapping.time.casefold()} if mapping.time else set(TIME_COLUMNS)
        header, *names = max(top, key=lambda row: (any(str(c).casefold() in times for c in row), sum(map(bool, row))))
        self._names = [name or "" for name in names]
        database.execute("delete from cells where row <= ?", [header])

    def records(self) -> Iterator[Record]:
        mapping = self._mapping
        time, stream, run = self._time_column(), self._find("stream"), self._find("run")
        ignored = {time, stream, run, *(self._require(name, "input.ignore") for name in mapping.ignore)}
        numeric = self._numeric([at for at, name in enumerate(self._names) if name and at not in ignored])
        nodes = defaultdict(list)
        for place, at in enumerate(numeric):
            nodes[self._names[at].rpartition(".")[0] or self._names[at]].append(place)

        seconds = "dense_rank() over (order by row) - 1" if time is None else _number(time)
        date = "null" if time is None else f"epoch_us({self._date(time)}) / 1e6"
        stamp, stream_name, run_name = ("null" if at is None else f"c{at}" for at in (time, stream, run))
        anything = ", ".join(f"nullif(c{at}, '')" for at in [*numeric, *([] if time is None else [time])])
        # A cell that is neither blank nor a number becomes infinity, which is then refused like any wild value.
        values = ", ".join(
            f"case when lower(c{at}) not in {_BLANKS} then coalesce({_number(at)}, 'inf') end" for at in numeric
        )
        named = max(at for at, name in enumerate(self._names) if name) + 1
        surplus = " or ".join(["false", *(f"c{at} != ''" for at in range(named, len(self._names)))])
        rows = self._database.execute(
            f"""select row, {stream_name}, {run_name}, {stamp}, {seconds} as seconds, {date} as date, {surplus},
            [{values}]
            from cells where coalesce({anything}) is not null
            order by min(row) over (partition by {run_name}), coalesce(seconds, date), row"""
        )
        while batch := rows.fetchmany(1024):
            for row, name, run_id, text, number, dated, ragged, cells in batch:
                origin = Origin(self._path.name, 0, row)
                if ragged:
                    yield Rejection(Reason.WRONG_WIDTH, "the row has more cells than the header", origin)
                    continue
                try:
                    t = self._seconds(number, dated)
                except ValueError:
                    detail = f"the time {text!r} is neither a number nor a date with a four-digit year"
                    yield Rejection(Reason.BAD_TIME, detail, origin)
                    continue
                for place in [place for place, cell in enumerate(cells) if cell and not abs(cell) <= MAX_VALUE]:
                    cells[place] = None
                    detail = f"column {self._names[numeric[place]]!r} holds no usable number"
                    yield Rejection(Reason.BAD_VALUE, detail, origin)
                observed = {node: [cells[place] for place in places] for node, places in nodes.items()}
                yield Observation(name or mapping.stream or self._path.stem, t, observed, None, run_id, origin)

    def _date(self, column: int) -> str:
        """An expression for the column as a moment. The whole column decides whether days or months come first."""
        year_first = f"try_cast(upper(c{column}) as timestamptz)"
        day_first, month_first = (
            f"try_strptime(c{column}, {[day + clock for day in days for clock in _CLOCKS]})::timestamptz"
            for days in (("%d/%m/%Y", "%d-%m-%Y", *_PLAIN_DAYS), ("%m/%d/%Y", "%m-%d-%Y", *_PLAIN_DAYS))
        )
        days, months, differing = self._database.execute(
            f"""select count({day_first}), count({month_first}), count(*) filter ({day_first} != {month_first})
            from cells where {_number(column)} is null and not regexp_matches(c{column}, '^[0-9]{{4}}')"""
        ).fetchall()[0]
        if days == months and differing:
            raise InputError(
                f"{self._path}: the dates in column {self._names[column]!r} may have the day or the month first; "
                "write them year first, as in 2024-03-15"
            )
        return (
            f"coalesce({day_first if days >= months else month_first}, {year_first})" if days + months else year_first
        )

    def _seconds(self, number: float | None, dated: float | None) -> float:
        if number is not None:
            return number / self._mapping.rate if self._mapping.rate else self._mapping.clock.seconds(number)
        # A year this early comes from a date with a two-digit year, like 02/01/24.
        if dated is None or not -1e10 < dated < 1e12:
            raise ValueError
        return dated

    def _find(self, name: str) -> int | None:
        return next((at for at, own in enumerate(self._names) if own.casefold() == name.casefold()), None)

    def _require(self, name: str, setting: str) -> int:
        if (at := self._find(name)) is None:
            raise InputError(f"{self._path} has no column {name!r}, which {setting} names")
        return at

    def _time_column(self) -> int | None:
        if self._mapping.rate:
            return None
        if self._mapping.time:
            return self._require(self._mapping.time, "input.time")
        for name in TIME_COLUMNS:
            if (at := self._find(name)) is not None:
                return at
        raise InputError(
            f"{self._path} has no time column ({', '.join(TIME_COLUMNS)}) in its header, "
            f"{', '.join(self._names)[:120]!r}: set input.time to its name, or input.rate to the rows per second"
        )

    def _numeric(self, columns: Sequence[int]) -> list[int]:
        """The columns in which most filled cells are numbers."""
        numeric = []
        for at in columns:
            counts = self._database.execute(
                rf"""select count(*), count({_number(at)}), count(*) filter (c{at} like '%,%'),
                count(*) filter (regexp_full_match(c{at}, '-?[1-9]\d?\d?,\d\d\d')),
                count(*) filter (regexp_full_match(c{at}, '[^\pL\d]*\d[\d\s\p{{Z}},.''’]*%?')), max(c{at})
                from cells where lower(c{at}) not in {_BLANKS}"""  # noqa: RUF001
            )
            filled, numbers, commas, grouped, digits, example = counts.fetchall()[0]
            if 0 < commas == grouped:
                raise InputError(
                    f"{self._path}: in column {self._names[at]!r} a comma may mark decimals or thousands; "
                    "save the numbers with a decimal point and no grouping"
                )
            if 2 * numbers > filled:
                numeric.append(at)
            elif 2 * digits > filled:
                raise InputError(
                    f"{self._path}: column {self._names[at]!r} has values like {example!r}, which are not plain "
                    "numbers; save them without grouping or units, or list the column in input.ignore"
                )
        if not numeric:
            raise InputError(f"{self._path} has no column of numbers besides the time")
        return numeric


def _number(column: int) -> str:
    return f"try_cast(replace(replace(c{column}, chr(8722), '-'), ',', '.') as double)"
