"""Folders as people have them, against DuckDB's rows."""

import datetime
import gzip
import json
import random

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import datafusion_gpu_sort as gpu
from conftest import decoded_pages

NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_bytes(gzip.compress(content.encode()) if path.suffix == ".gz" else content.encode())
    else:
        pq.write_table(pa.table(content), path)


def ids(source):
    return [row["id"] for row in gpu.sql("SELECT id FROM t ORDER BY id", t=source)]


def draw_folder(draw, root):
    """Returns its data files."""
    values = {"month": [1, 2, 10, NULL_FOLDER], "day": ["2024-02-29", "2023-01-01"], "city": ["a%2Fb", "Bern", "07"]}
    partitions, files = draw.sample(sorted(values), draw.randint(0, 3)), []
    for number in range(draw.randint(1, 6)):
        rows = draw.randint(0, 9)
        columns = {
            "id": pa.array(
                range(100 * number, 100 * number + rows), draw.choice([pa.int32(), pa.int64(), pa.uint16()])
            ),
            "text": pa.array(draw.choices([None, "a", "b"], k=rows), draw.choice([pa.string(), pa.large_string()])),
            "time": pa.array(
                [datetime.datetime(2024, 1, 1 + row) for row in range(rows)], pa.timestamp(draw.choice(["ms", "us"]))
            ),
            "share": pa.array([row / 4 for row in range(rows)], draw.choice([pa.float32(), pa.float64()])),
        }
        names = ["id", "time", *draw.sample(["text", "share"], draw.randint(0, 2))]
        draw.shuffle(names)
        fields = [pa.field(name, columns[name].type, nullable=name == "text" or draw.random() < 0.5) for name in names]
        table = pa.table([columns[name] for name in names], pa.schema(fields))
        folders = [f"{name}={draw.choice(values[name])}" for name in partitions] + ["deeper"] * draw.randint(0, 2)
        files.append(root.joinpath(*folders, f"{number}.parquet"))
        save(files[-1], table)
        if draw.random() < 0.4:
            pl.DataFrame(table).write_parquet(files[-1])
        save(files[-1].parent / draw.choice(["_tmp.parquet", ".part.parquet", "_temporary/0.parquet"]), table)
    save(root / "README.md", "not data")
    return files


@pytest.mark.parametrize("seed", range(40))
def test_drawn_folders(forced, tmp_path, seed):
    draw = random.Random(seed)
    files = [str(file) for file in draw_folder(draw, tmp_path / "in")]
    rows = duckdb.read_parquet(files, union_by_name=True, hive_partitioning=True)
    rows.create_view("t")
    forced.register("t", draw.choice([tmp_path / "in", tmp_path / "in/**/*.parquet"]))
    conditions = ["true", "id > 104", "time >= TIMESTAMP '2024-01-03'"]
    conditions += [f"{name} IS NULL" for name in rows.columns] + ["month < 3"] * ("month" in rows.columns)
    for query in [f"SELECT * FROM t WHERE {condition} ORDER BY id" for condition in conditions] + [
        f"SELECT count({name}) AS n, max({name}) AS most FROM t" for name in rows.columns
    ]:
        if rows.columns.count("month") and str(rows["month"].types[0]) == "VARCHAR" and "month <" in query:
            continue
        assert list(forced.sql(query)) == pa.table(duckdb.sql(query)).to_pylist(), query

    expected = list(forced.sql("SELECT * FROM t ORDER BY id"))
    forced.write_parquet(tmp_path / "in", tmp_path / "all.parquet", order_by="id")
    assert pq.read_table(tmp_path / "all.parquet").to_pylist() == expected


def test_each_query_sees_the_folder_as_it_is(tmp_path):
    session = gpu.Session()
    save(tmp_path / "a.parquet", {"id": [1]})
    session.register_file("t", tmp_path)
    session.sql(f"CREATE EXTERNAL TABLE e STORED AS PARQUET LOCATION '{tmp_path}/'")
    session.sql("CREATE VIEW v AS SELECT id FROM t")
    for name, content, expected in [("b", {"id": [2]}, [1, 2]), ("a", {"new": [0, 0], "id": [7, 8]}, [2, 7, 8])]:
        save(tmp_path / f"{name}.parquet", content)
        for table in ["t", "e", "v", f"'{tmp_path}'"]:
            assert [row["id"] for row in session.sql(f"SELECT id FROM {table} WHERE id > 0 ORDER BY id")] == expected
            assert list(session.sql(f"SELECT count(*) AS n FROM {table}")) == [{"n": len(expected)}]
    assert session.sql("SELECT * FROM t").column_names == ["new", "id"]


def test_a_partition_column_may_be_in_the_files_too(tmp_path):
    save(tmp_path / "day=1/a.parquet", {"id": [1], "day": [1]})
    assert list(gpu.sort(tmp_path, "id")) == [{"id": 1, "day": 1}]
    save(tmp_path / "day=2/a.parquet", {"id": [2]})
    assert [row["day"] for row in gpu.sort(tmp_path, "id")] == [1, 2]


def test_patterns_and_lists(tmp_path):
    root = tmp_path / "[of] *"
    for day in [1, 2, 10]:
        save(root / f"day={day}/x.parquet", {"id": [day]})
    assert ids(root / "day=1*") == ids(root / "day=1*/x.parquet") == [1, 10]
    both = [root / "day=10", root / "day=2/x.parquet", root / "day=2"]
    assert list(gpu.sort(both, "id")) == [{"id": 2, "day": 2}, {"id": 10, "day": 10}]
    for missing in [root / "day=3*", [root, root / "typo.parquet"]]:
        with pytest.raises(FileNotFoundError, match="day=3|typo"):
            gpu.sort(missing, "id")


def test_rows_that_tie_keep_the_order_of_their_files(tmp_path):
    for file in range(5):
        pq.write_table(
            pa.table({"k": [0] * 3000, "id": range(3000 * file, 3000 * (file + 1))}),
            tmp_path / f"{file}.parquet",
            row_group_size=500,
        )
    session = gpu.Session(
        {"datafusion.optimizer.repartition_file_min_size": 1, "datafusion.execution.target_partitions": 7}
    )
    assert session.sort(tmp_path, "k").to_arrow()["id"].to_pylist() == list(range(15000))


def test_types_that_nothing_holds_name_the_column_and_both_files(tmp_path):
    save(tmp_path / "a.parquet", {"id": [2**60 + 1]})
    save(tmp_path / "b.parquet", {"id": [0.5]})
    with pytest.raises(gpu.Error, match=r"column id is Int64 in .*a\.parquet and Float64 in .*b\.parquet"):
        ids(tmp_path)


def test_csv_and_json(tmp_path):
    save(tmp_path / "csv/a.csv.gz", "id,x,late\n" + "1,1,\n" * 2000 + "2,1,here\n")
    save(tmp_path / "csv/b.csv.gz", "id,x,late\n3,0.5,\n")
    assert list(gpu.sql("SELECT min(x) AS x, max(late) AS late FROM t", t=tmp_path / "csv")) == [
        {"x": 0.5, "late": "here"}
    ]
    save(tmp_path / "csv/c.csv.gz", "x,id,late\n4,5,\n")
    with pytest.raises(gpu.Error, match=r"c\.csv\.gz has the header"):
        ids(tmp_path / "csv")

    rows = [{"id": 1}] * 1500 + [{"id": 1.75, "late": "here"}]
    save(tmp_path / "x.jsonl.gz", "\n".join(map(json.dumps, rows)))
    assert list(gpu.sort(tmp_path / "x.jsonl.gz", "id")[-1:]) == rows[-1:]


def test_a_wrong_delimiter_is_named(tmp_path):
    save(tmp_path / "x.csv", "id;s\n1;a\n")
    save(tmp_path / "y.csv", "id;s\n1;a,b\n")
    for call in [
        ids,
        lambda path: gpu.sort(path, "id"),
        lambda path: gpu.write_parquet(path, tmp_path / "z", order_by="id"),
    ]:
        with pytest.raises((gpu.Error, KeyError), match="(?s)id;s.*delimiter"):
            call(tmp_path / "x.csv")
        with pytest.raises(gpu.Error, match="(?s)y.csv.*delimiter"):
            call(tmp_path / "y.csv")


def test_modes(forced, tmp_path):
    table, folder = pa.table({"id": [2, 1], "p": ["a", "b"]}), tmp_path / "out"
    save(folder / "README.md", "stays")
    forced.write_parquet(table, folder, order_by="id", partition_by="p")
    with pytest.raises(FileExistsError, match="mode='append'"):
        forced.write_parquet(table, folder, order_by="id")
    forced.write_parquet(table, folder, order_by="id", partition_by="p", mode="append")
    assert ids(folder) == [1, 1, 2, 2]

    with pytest.raises(gpu.Error, match="k=v"):
        forced.write_parquet({"id": [3], "p": ["k=v"]}, folder, order_by="id", partition_by="p", mode="overwrite")
    assert forced.write_parquet(folder, folder, order_by="id", mode="overwrite") == 4
    assert [row["p"] for row in gpu.sort(folder, "id")] == list("bbaa")
    assert {path.suffix for path in folder.iterdir()} == {".md", ".parquet"}

    with pytest.raises(ValueError, match="mode must be"):
        forced.write_parquet(table, folder, order_by="id", mode="replace")
    with pytest.raises(FileExistsError, match="only a folder"):
        forced.write_parquet(table, next(folder.glob("*.parquet")), order_by="id", mode="append")


def test_the_device_decodes_a_folder_whose_files_differ(forced, tmp_path):
    narrow = pa.table({"id": pa.array([3, 1], pa.int32()), "name": ["three", None]})
    wide = pa.table({"name": pa.array(["two"], pa.large_string()), "id": [2], "late": [0.5]})
    for day, table in [(1, narrow), (10, wide)]:
        (tmp_path / f"day={day}").mkdir()
        pq.write_table(table, tmp_path / f"day={day}" / "part.parquet")
    forced.register_file("t", tmp_path)
    query = "SELECT id, name, late, day FROM t ORDER BY id"
    assert [tuple(row.values()) for row in forced.sql(query)] == [
        (1, None, None, 1),
        (2, "two", 0.5, 10),
        (3, "three", None, 1),
    ]
    # Each chunk has two pages. The host widens the first file's ids.
    assert decoded_pages(forced, query) == 8


@pytest.mark.parametrize("kind", ["TABLE", "TABLE IF NOT EXISTS", "VIEW"])
def test_a_table_may_have_the_name_of_a_folder(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    gpu.write_parquet({"id": [2, 1]}, "events/", order_by="id")
    session = gpu.Session()
    with pytest.raises(gpu.Error, match="doesn't exist"):
        session.sql("DROP TABLE events")
    session.sql(f"CREATE {kind} events AS SELECT max(id) AS id FROM 'events'")
    assert list(session.sql("SELECT * FROM events")) == [{"id": 2}]
