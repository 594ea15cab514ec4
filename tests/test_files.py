import pytest

from msgode.streams import files
from msgode.streams.mapping import Input
from msgode.streams.records import MAX_RECORD_BYTES, InputError, Observation

CLEAN = "time,a.x,a.y,b\n2024-01-02T00:00:00Z,1.5,2,3\n2024-01-02T00:00:01Z,4.5,,6\n2024-01-02T00:00:02Z,7.5,8,9\n"
EXPECTED = [
    (1704153600, {"a": [1.5, 2], "b": [3]}),
    (1704153601, {"a": [4.5, None], "b": [6]}),
    (1704153602, {"a": [7.5, 8], "b": [9]}),
]
HEADER, *ROWS = CLEAN.splitlines()


def read(folder, text, name="rig.csv", **mapping):
    (folder / name).write_bytes(text.encode())
    return list(files.read(folder / name, Input(**mapping)))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".5", ",5"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Rig export\n\n" + CLEAN,
        "Rig export,,,\n,,,\n" + CLEAN,
        CLEAN.replace("time", "TimeStamp"),
        CLEAN.replace("\n", "\n\n") + ",,,\n",
        CLEAN.replace(",,", ",NaN,"),
        CLEAN.replace("\n", "\r\n", 2) + "  \n",
        CLEAN.replace("2024-01-02T", "02.01.2024 ").replace("Z", ""),
        CLEAN.replace("T00:", " 00:").replace("Z", ""),
        CLEAN.replace("T00:", "T02:").replace("Z", "+02:00"),
        CLEAN.replace("2024-01-02T00:00:0", "170415360").replace("Z", "000"),
        "\n".join([HEADER, *reversed(ROWS)]),
        "\n".join([HEADER + ",note", *(row + ",fine" for row in ROWS)]),
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_result(tmp_path, text):
    assert [(record.t, record.nodes) for record in read(tmp_path, text)] == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("t,a\n01/02/2024,1\n01/03/2024,2\n", "the day or the month first"),
        ("a,b\n1,2\n", "no time column"),
        ("t,a\n1,x\n2,y\n", "no column of numbers"),
        ('t,a\n1,"1,234"\n2,"2,500"\n', "decimals or thousands"),
        ('t,a\n1,"1,234.5"\n2,"2,500.25"\n', "not plain numbers"),
    ],
)
def test_an_unclear_table_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize("dates", [("12/01/1970", "13/01/1970"), ("1/12/1970", "1/13/1970")])
def test_a_later_date_settles_whether_days_come_first(tmp_path, dates):
    assert [r.t / 86400 for r in read(tmp_path, "date,a\n{},1\n{},2\n".format(*dates))] == [11, 12]


def test_a_bad_cell_or_date_costs_only_itself(tmp_path):
    records = read(tmp_path, "t,a,b\n1,1,1\n2,ERR,2\nnoon,3,3\n4,4,4\n")
    assert [record.nodes for record in records if isinstance(record, Observation)] == [
        {"a": [1], "b": [1]},
        {"a": [None], "b": [2]},
        {"a": [4], "b": [4]},
    ]
    assert [(r.reason, r.origin.offset) for r in records if not isinstance(r, Observation)] == [
        ("bad_value", 3),
        ("bad_time", 4),
    ]


def test_a_row_with_too_many_cells_is_rejected_and_an_unnamed_index_is_no_node(tmp_path):
    good, bad = read(tmp_path, ",t,a\n0,1,1.5\n1,2,2,5\n")
    assert (good.nodes, bad.reason) == ({"a": [1.5]}, "wrong_width")


def test_the_input_settings_map_a_table(tmp_path):
    records = read(tmp_path, "a,label\n5,0\n6,0\n", rate=4, ignore=("Label",), stream_name="pump")
    assert [(r.stream, r.t, r.nodes) for r in records] == [("pump", 0, {"a": [5]}), ("pump", 0.25, {"a": [6]})]
    assert read(tmp_path, "when,a\n1970-01-01 09:00:02,1\n", time="when", zone="Asia/Tokyo")[0].t == 2


def test_runs_in_a_table_are_sorted_apart(tmp_path):
    records = read(tmp_path, "stream,run,t,a\ns,z,1,0\ns,z,0,0\ns,y,0,0\ns,y,1,0\n")
    assert [(r.stream, r.run, r.t) for r in records] == [("s", "z", 0), ("s", "z", 1), ("s", "y", 0), ("s", "y", 1)]


def test_names_of_files_and_columns_stay_text(tmp_path):
    (tmp_path / "other.csv").write_text("t,a\n9,9\n")
    records = read(tmp_path, 't,"x\'); drop table cells; --"\n1,2\n', name="*.csv")
    assert [record.nodes for record in records] == [{"x'); drop table cells; --": [2]}]


def test_json_lines_lose_only_their_bad_lines(tmp_path):
    good = '{"stream":"s","t":1,"nodes":{"a":[1]}}'
    records = read(tmp_path, f"\ufeff{good}\r\n\n{{\n{'x' * 2 * MAX_RECORD_BYTES}\n{good}", name="a.JSONL")
    assert [(getattr(r, "reason", "good"), r.origin.offset) for r in records] == [
        ("good", 1),
        ("not_json", 3),
        ("too_large", 4),
        ("good", 5),
    ]
