"""The staged rows' numbers in a plain file, so that only their keys need sorting.

DuckDB's sort of whole rows runs out of memory when they are wide.
"""

import os
from typing import IO, Any

import numpy as np
from duckdb import DuckDBPyConnection

_PAGE_CELLS = 1 << 20


class Cells:
    def __init__(self, database: DuckDBPyConnection, file: IO[bytes], numbers: str, width: int) -> None:
        """`numbers` is an expression for a row's list, which is at most `width` long."""
        [(count,)] = database.execute("select count(*) from rows").fetchall()
        query = f"select unnest(list_resize({numbers}, {width})) as cell from rows where rowid >= ? and rowid < ?"
        # DuckDB reads 2,048 rows at a time, however few are asked for.
        page = 2048 * (_PAGE_CELLS // (2048 * width) + 1)
        for start in range(0, count, page):
            cells: Any = database.execute(query, [start, start + page]).fetchnumpy()["cell"]
            file.write(np.ma.filled(cells, np.nan).data)
        file.flush()
        self._descriptor, self._size = file.fileno(), 8 * width

    def row(self, rowid: int) -> list[Any]:
        """With NaN for a missing value."""
        return memoryview(os.pread(self._descriptor, self._size, rowid * self._size)).cast("d").tolist()
