import gzip
import json

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from msgode.streams import files, wire
from msgode.streams.mapping import Input
from msgode.streams.paths import spare
from msgode.streams.records import MAX_RECORD_BYTES, InputError, Observation, Origin, Reason, Rejection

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
        ('t,a,note\n1,2,"open\n2,3,x\n3,4,ok\n', "a quote is not closed in row 2"),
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


def plain(records):
    return [(record.t, record.nodes) for record in records]


@pytest.mark.parametrize(
    ("text", "mapping"),
    [
        ("# made by numpy\n# " + CLEAN, {}),
        ("Rig 4, run 2, March\nDate,2024-01-02\nRate,1\n\n" + CLEAN, {}),
        ("\n".join([HEADER + ",ip,day", *(row + ",10.0.0.7,2.1.2024" for row in ROWS)]), {}),
        (CLEAN.replace("2024-01-02T00:00:", "202401020000").replace("Z", ""), {}),
        (CLEAN.replace("T00", " 01").replace("Z", " +0100"), {}),
        (CLEAN.replace("2024-01-02T00", "2 January 2024 01").replace("Z", "+01:00"), {}),
        ("\n".join([HEADER + ",note", *(row + ',"two,\n3 lines"' for row in ROWS)]), {}),
        ("\n" * 3 + CLEAN.replace(",", " , "), {}),
        ("\n".join(",".join(f'"{cell}"' for cell in line.split(",")) for line in CLEAN.split()), {}),
        ("date," + CLEAN.replace("T", ",").replace("Z", ""), {}),
        (CLEAN.replace("2024-01-02T00:00:0", "170415360").replace("Z", "000000000"), {}),
        (CLEAN.replace("2024-01-02T", "02/01/24 ").replace("Z", ""), {"time_format": "%d/%m/%y %H:%M:%S"}),
        (CLEAN.replace("T00", "T01").replace("Z", ""), {"zone": "Europe/Paris"}),
        (CLEAN.replace(",", " "), {"delimiter": " "}),
        (CLEAN.replace(".x", "_x").replace(".y", "_y"), {"split": "_"}),
        (CLEAN.replace("a.", "A").upper(), {"nodes": {"a": ("ax", "ay"), "b": "b"}}),
        ("\n".join(ROWS), {"columns": ("t", "a.x", "a.y", "b")}),
        (CLEAN.replace("a.x,a.y", "p,q"), {"columns": ("t", "a.x", "a.y", "b")}),
    ],
)
def test_more_ways_to_save_the_same_table(tmp_path, text, mapping):
    assert plain(read(tmp_path, text, **mapping)) == EXPECTED


@pytest.mark.parametrize("title", ["", "Export\n\n", "Rig 4, run 2\n", "Export;;\n"])
def test_a_decimal_comma_in_every_cell_is_no_delimiter(tmp_path, title):
    rows = [(at / 10, at + 0.125, -0.5) for at in range(300)]
    text = "".join(f"{t};{a};{b}\n" for t, a, b in rows).replace(".", ",")
    assert plain(read(tmp_path, f"{title}t;a;b\n{text}")) == [(t, {"a": [a], "b": [b]}) for t, a, b in rows]


@pytest.mark.parametrize(("cells", "decimal"), [(("1.234", "1.234,5"), ","), (("1,234", "1,234.5"), ".")])
def test_grouped_numbers_are_read_once_the_decimal_mark_is_given(tmp_path, cells, decimal):
    records = read(tmp_path, "t;a\n1;{}\n2;{}\n".format(*cells), decimal=decimal)
    assert plain(records) == [(1, {"a": [1234]}), (2, {"a": [1234.5]})]


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
def test_another_encoding_is_named_and_then_read(tmp_path, encoding):
    (path := tmp_path / "a.txt").write_bytes("t\t°C\r\n1\t2\r\n".encode(encoding))
    with pytest.raises(InputError, match=r"input\.encoding"):
        files.read(path, Input())
    assert plain(files.read(path, Input(encoding=encoding))) == [(1, {"°C": [2]})]


def test_a_row_that_is_too_long_is_noticed_however_far_down(tmp_path):
    records = read(tmp_path, "t,a\n" + "".join(f"{at},1\n" for at in range(30_000)) + "30000,2,5,1,1\n")
    assert [(r.reason, r.origin.offset) for r in records if not isinstance(r, Observation)] == [("wrong_width", 30_002)]


@pytest.mark.parametrize(
    ("header", "mapping", "nodes"),
    [
        ("", {}, {"c1": [1], "c2": [2]}),
        ("Export\n", {"ignore": "c2"}, {"c1": [1]}),
        ("0,1\n", {}, {"0": [1], "1": [2]}),
        ("", {"nodes": ("a",), "features": ("x", "y")}, {"a": [1, 2]}),
    ],
)
def test_a_table_with_no_header_needs_only_a_rate(tmp_path, header, mapping, nodes):
    assert plain(read(tmp_path, header + "1,2\n" * 2, rate=2, **mapping)) == [(0, nodes), (0.5, nodes)]


@pytest.mark.parametrize("ids", ["xy", "12"])
def test_rows_of_several_devices_are_never_mixed(tmp_path, ids):
    text = "t,Rig,a\n" + "".join(f"{t},{id},{t + at / 2}\n" for t in range(5) for at, id in enumerate(ids))
    with pytest.raises(InputError, match="column 'Rig' tells them apart"):
        read(tmp_path, text)
    assert [record.stream for record in read(tmp_path, text, stream="rig")] == list(ids) * 5
    assert [list(record.nodes) for record in read(tmp_path, text, node="rig", value="a")] == [[id] for id in ids] * 5


@pytest.mark.parametrize("time", ["t", "Time", "DATE"])
def test_names_that_differ_only_in_case_stay_apart(tmp_path, time):
    text = f"T,{time},V,v\n20,1,230,5\n"
    assert plain(read(tmp_path, text)) == [(1, {"T": [20], "V": [230], "v": [5]})]
    assert plain(read(tmp_path, text, nodes={"a": ("v", "V"), "b": "T"})) == [(1, {"a": [5, 230], "b": [20]})]
    assert plain(read(tmp_path, text, nodes=("V",))) == [(1, {"V": [230]})]


def test_a_clock_that_starts_again_is_not_sorted_into_itself(tmp_path):
    records = read(tmp_path, "t,a\n" + "".join(f"{at % 5},{at + 0.5}\n" for at in range(10)))
    assert [record.t for record in records] == [0, 1, 2, 3, 4] * 2


def test_a_folder_is_one_table_whatever_each_file_s_dialect_and_columns(tmp_path):
    (tmp_path / "day/.hidden").mkdir(parents=True)
    for name in "day/.hidden/a.csv", "day/README.md", "day/_SUCCESS":
        (tmp_path / name).write_text("junk")
    (tmp_path / "day/empty.csv").touch()
    (tmp_path / "day/9.csv").write_text("date,a.x,a.y\n12/01/1970,1,2\n")
    (tmp_path / "day/10.tsv.GZ").write_bytes(gzip.compress(b"A.Y\tDate\tb\n4\t13/01/1970\t5\n"))
    records = list(files.read(tmp_path / "day", Input()))
    assert plain(records) == [(11 * 86400, {"a": [1, 2], "b": [None]}), (12 * 86400, {"a": [None, 4], "b": [5]})]
    assert [(record.stream, record.origin.topic) for record in records] == [("day", "9.csv"), ("day", "10.tsv.GZ")]
    assert [record.run for record in files.read(tmp_path / "day", Input(run="$file"))] == ["9.csv", "10.tsv.GZ"]
    with pytest.raises(InputError, match="part of the recording"):
        spare(tmp_path / "day", tmp_path / "day/out/forecasts.jsonl")


def test_files_of_messages_are_read_in_order_and_a_cut_one_loses_only_its_end(tmp_path):
    lines = [b'{"stream":"s","t":%d,"nodes":{"a":[1]}}\n' % t for t in range(5000)]
    (tmp_path / "10.jsonl").write_bytes(lines[-1])
    (tmp_path / "9.jsonl.gz").write_bytes(gzip.compress(b"".join(lines[:-1]))[:-2000])
    *early, cut, last = files.read(tmp_path, Input())
    assert [record.t for record in early] == list(range(len(early)))
    assert (len(early) > 3000, cut.reason, last.t) == (True, "unreadable", 4999)


def test_a_cut_table_is_refused(tmp_path):
    text = "t,a\n" + "".join(f"{at},{at}\n" for at in range(50_000))
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(text.encode())[:-2000])
    (tmp_path / "a.parquet").write_text(text)
    for name in "a.csv.gz", "a.parquet":
        with pytest.raises(InputError, match="cannot be read as a table"):
            files.read(tmp_path / name, Input())


def test_parquet_s_own_types_and_nested_columns(tmp_path):
    duckdb.sql("""select timestamp_ns '2024-01-02 00:00:00.25' as "Time", {'x': 1, 'y': [2.5, null]} as a,
        'nan'::float as b, true as ok, 'x' as note, 1.5::decimal(3, 1) as c""").to_parquet(str(tmp_path / "a.parquet"))
    (tmp_path / "b.parquet.gz").write_bytes(gzip.compress((tmp_path / "a.parquet").read_bytes()))
    for name in "a.parquet", "b.parquet.gz":
        assert plain(files.read(tmp_path / name, Input())) == [
            (1704153600.25, {"a": [1], "a.y": [2.5, None], "c": [1.5]})
        ]


CELLS = st.sampled_from(["t", "a", "1", "2,5", "", '"', "x", "1e999", "2024-01-02", "stream", "é", "\0", "#", "-"])


@settings(max_examples=40)
@given(st.lists(st.lists(CELLS, max_size=4), max_size=5), st.sampled_from(",;"), st.sampled_from([None, 2.0]))
def test_any_table_gives_records_or_a_message(tmp_path_factory, rows, delimiter, rate):
    try:
        records = read(tmp_path_factory.mktemp("any"), "\n".join(map(delimiter.join, rows)), rate=rate)
    except InputError as error:
        records = [Rejection(Reason.UNREADABLE, str(error), Origin())]
    assert all(json.loads(wire.encode(record)) for record in records)
