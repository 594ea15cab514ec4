"""The times of the staged rows, and the order in which to read them."""

from collections.abc import Sequence
from itertools import groupby

from duckdb import DuckDBPyConnection

from msgode.streams.mapping import Input
from msgode.streams.records import InputError
from msgode.streams.tables.numbers import number

_PLAIN_DAYS = ("%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y")
_CLOCKS = (" %H:%M:%S", " %H:%M:%S.%f", " %H:%M:%S,%f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", "")
_ZONED = (" %H:%M:%S%z", " %H:%M:%S %z")
_COMPACT = ["%Y%m%d", "%Y%m%d%H%M%S", "%Y%m%d %H:%M:%S", "%Y%m%dT%H%M%S", "%Y%m%d_%H%M%S"]
_SAMPLE_CELLS = 200_000


def add_times(database: DuckDBPyConnection, mapping: Input, name: str) -> None:
    """Fill the new columns `number` and `date`, in seconds, from the time column `name`."""
    database.execute("alter table rows add number double; alter table rows add date double")
    if mapping.time_format:
        date, parameters = "try_strptime(stamp, ?)::timestamptz", [mapping.time_format]
    elif not mapping.time_unit and _is_compact(database):
        date, parameters = f"try_strptime(stamp, {_COMPACT})::timestamptz", []
    else:
        plain = "null" if mapping.decimal == "," else "try_cast(stamp as double)"
        # A date with dots must not pass for a grouped number.
        spelled = f"case when not regexp_matches(stamp, '\\.\\d\\d?\\.') then {number('stamp', mapping.decimal)} end"
        database.execute(f"update rows set number = coalesce({plain}, {spelled})")
        date, parameters = _date(database, name), []
    database.execute(f"update rows set date = epoch_us({date}) / 1e6 where number is null", parameters)


def _is_compact(database: DuckDBPyConnection) -> bool:
    """Whether every time is a date like 20240315, which would otherwise pass for a number."""
    date = rf"regexp_full_match(stamp, '(19|20)\d{{6}}(\D.*|\d{{6}})?') and try_strptime(stamp, {_COMPACT}) is not null"
    verdicts = database.execute(f"select distinct {date} from rows where regexp_matches(stamp, '^[-0-9]')")
    return verdicts.fetchall() == [(True,)]


def _date(database: DuckDBPyConnection, name: str) -> str:
    """An expression for the time as a moment. The whole column decides whether days or months come first."""
    year_first = "try_cast(replace(replace(replace(upper(stamp), ',', '.'), ' +', '+'), ' -', '-') as timestamptz)"
    day_first, month_first = (
        f"try_strptime(stamp, {[day + clock for day in days for clock in _CLOCKS + _ZONED]})::timestamptz"
        for days in (("%d/%m/%Y", "%d-%m-%Y", *_PLAIN_DAYS), ("%m/%d/%Y", "%m-%d-%Y", *_PLAIN_DAYS))
    )
    [(days, months, differing)] = database.execute(
        f"""select count({day_first}), count({month_first}), count(*) filter ({day_first} != {month_first})
        from rows where number is null and not regexp_matches(stamp, '^[0-9]{{4}}')"""
    ).fetchall()
    if days == months and differing:
        raise InputError(
            f"the dates in column {name!r} may have the day or the month first: "
            "set input.time_format, as in %d/%m/%Y %H:%M:%S"
        )
    return f"coalesce({day_first if days >= months else month_first}, {year_first})" if days + months else year_first


def sortable(database: DuckDBPyConnection, headers: Sequence[Sequence[str]]) -> bool:
    """Not if times keep recurring with other values: that is a clock started again, and sorting would mix its laps.

    Raises InputError if a column that the mapping does not mention explains why they recur.
    """
    moment = "hash(header, stream, run, node, feature, coalesce(number, date))"
    database.execute(f"""create table clashes as select {moment} as moment, count(*) as count from rows
        where coalesce(number, date) is not null
        group by all having min(hash(numbers, texts)) != max(hash(numbers, texts))""")
    [(surplus, total)] = database.execute("select sum(count - 1), (select count(*) from rows) from clashes").fetchall()
    if 4 * (surplus or 0) <= total:
        return True
    limit = _SAMPLE_CELLS // max(map(len, headers))
    rows = database.execute(f"""select distinct header, {moment} as moment, numbers, texts from rows
        where {moment} in (select moment from clashes order by moment limit 30) order by header, moment
        limit {limit}""").fetchall()
    rows = [row for row in rows if row[0] == rows[0][0]]
    moments = [list(own) for _, own in groupby(rows, lambda row: row[1])]
    for at, name in enumerate(headers[rows[0][0]] if len(moments) > 2 else ()):
        cells = [[texts[at] if own[at] is None and texts else own[at] for *_, own, texts in rows] for rows in moments]
        values = {cell for own in cells for cell in own}
        labels = all(isinstance(cell, str) or (cell is not None and cell.is_integer()) for cell in values)
        if labels and len(values) <= 2 * max(map(len, cells)) and all(len(set(own)) == len(own) for own in cells):
            raise InputError(
                f"its rows share their times, and column {name!r} tells them apart: "
                "name it in input.stream (devices), input.node (sensors) or input.run (trials)"
            )
    return False
