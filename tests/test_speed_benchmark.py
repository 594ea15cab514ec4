"""That the speed benchmark runs. Nothing here judges a time."""

import gc

import pytest

from benchmarks.speed import run


@pytest.fixture(autouse=True)
def _keep_the_collector_s_settings():
    before = gc.get_threshold()
    yield
    gc.set_threshold(*before)


def test_the_parts_that_need_no_other_program_write_their_tables(tmp_path):
    rows = {"network": 4, "sizes": 7, "selection": 6, "training": 4, "first-mode": 1, "context": 1}
    rows |= {"messages": 20, "changing-fields": 1, "files": 16, "large-files": 1}
    run.main([str(tmp_path), "--quick", "--no-bolt", "--parts", *rows])
    tables = {name: (tmp_path / f"{name}.md").read_text() for name in rows}
    assert {name: len(table.splitlines()) - 2 for name, table in tables.items()} == rows
    assert "nan" not in tables["network"]
