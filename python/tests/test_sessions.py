"""SQL, files, and what users are told."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import datafusion_gpu_sort as gpu

ROWS = 3000
TABLE = pa.table({"id": range(ROWS), "k": [row * 7919 % 101 for row in range(ROWS)]})
BY_K = TABLE.sort_by([("k", "descending"), ("id", "ascending")])
SORTED = "SELECT * FROM t ORDER BY k DESC, id"


def test_the_functions_need_no_session(tmp_path):
    assert gpu.sort(TABLE, "k", descending=True).to_arrow() == BY_K
    assert TABLE.take(gpu.argsort(TABLE, "k", descending=True).to_arrow()) == BY_K
    assert gpu.write_parquet(TABLE, tmp_path / "x.parquet", order_by="id") == ROWS
    joined = gpu.sql(
        "SELECT t.* FROM t JOIN Query USING (id) ORDER BY t.k DESC, id", t=TABLE, Query=tmp_path / "x.parquet"
    )
    assert joined.to_arrow() == BY_K
    with pytest.raises(gpu.Error, match="not found"):
        gpu.sql("SELECT * FROM t")


def test_windows_and_sorted_writes_run_on_the_device(forced, tmp_path):
    forced.register("t", TABLE)
    ranks = forced.sql("SELECT id, rank() OVER (PARTITION BY k ORDER BY id) AS r FROM t")
    expected = TABLE.to_pandas().groupby("k")["id"].rank()
    assert ranks._data.gpu_rows == ROWS and ranks.to_arrow().sort_by("id")["r"].to_pylist() == list(expected)

    plan = forced.explain(f"COPY ({SORTED}) TO '{tmp_path}/x.parquet'", analyze=True)
    assert "gpu_pages=" in plan and "gpu_pages=0" not in plan and pq.read_table(tmp_path / "x.parquet") == BY_K
    assert forced.explain(SORTED).startswith("GpuSortExec")


def test_ordered_aggregates_run_on_the_device(forced):
    forced.register("t", {"x": [4, 1, 4, 2]})
    result = forced.sql("SELECT median(x) AS m, percentile_disc(x, 0.5) AS p, mode(x) AS most FROM t")
    assert (list(result), result.ran_on) == ([{"m": 3.0, "p": 2, "most": 4}], "GPU")


def test_a_table_on_the_gpu_goes_up_once(forced):
    forced.register("t", pa.table({"other": [1]}))
    forced.register("t", TABLE, on_gpu=True)
    assert forced.sql(SORTED).to_arrow() == BY_K
    assert "uploaded_bytes=0" in forced.explain(SORTED, analyze=True)
    forced.deregister("t")
    with pytest.raises(KeyError, match="'t'"):
        forced.deregister("t")


def test_a_stream_is_read_once_by_batch_or_by_another_library(forced):
    forced.set("datafusion.execution.batch_size", 1000)
    forced.register("t", TABLE)
    assert pa.concat_tables(batch.to_arrow() for batch in forced.stream(SORTED)) == BY_K
    assert pa.RecordBatchReader.from_stream(forced.stream(SORTED)).read_all() == BY_K
    with forced.stream("SELECT * FROM range(1000000000000)") as stream:
        assert len(next(stream)) == 1000
    with pytest.raises(gpu.Error, match="closed"):
        next(stream)

    failing = forced.stream("SELECT 1 / (value - 2500) FROM range(3000)")
    with pytest.raises(Exception, match="Divide by zero"):
        pa.table(failing)
    with pytest.raises(gpu.Error, match="has failed"):
        next(failing)


@pytest.mark.parametrize("name", ["x.parquet", "no ending", "it's 50% [of] *?#.parquet", "Zürich.PARQUET"])
def test_any_path_is_a_path(forced, tmp_path, name):
    (tmp_path / "in").mkdir()
    pq.write_table(TABLE, tmp_path / "in" / name)
    assert (
        forced.write_parquet(tmp_path / "in" / name, tmp_path / name, order_by=["k", "id"], descending=[True, False])
        == ROWS
    )
    assert pq.read_table(tmp_path / name) == BY_K
    for on_gpu in [False, True]:
        forced.register_file("a 'table'", tmp_path / name, format="parquet", on_gpu=on_gpu)
        assert forced.sql(SORTED.replace(" t ", " \"a 'table'\" ")).to_arrow() == BY_K


def test_folders_partitions_and_options(forced, tmp_path):
    forced.set("datafusion.execution.batch_size", 100)
    forced.write_parquet(
        TABLE, f"{tmp_path}/ranges/", order_by="id", compression="gzip", options={"max_row_group_size": 500}
    )
    files = sorted((tmp_path / "ranges").iterdir())
    assert len(files) == 4 and pa.concat_tables(map(pq.read_table, files)) == TABLE
    group = pq.read_metadata(files[0]).row_group(0)
    assert (group.num_rows, group.column(0).compression) == (500, "GZIP")

    forced.write_parquet(tmp_path / "ranges", tmp_path / "parts", order_by="id", descending=True, partition_by="k")
    (file,) = (tmp_path / "parts" / "k=7").iterdir()
    assert pq.ParquetFile(file).read()["id"].to_pylist() == [row for row in range(ROWS) if row * 7919 % 101 == 7][::-1]


def test_a_file_is_written_in_the_order_of_the_categories(forced, tmp_path):
    sizes = pd.Categorical(["large", "small", "medium"], ["small", "medium", "large"], ordered=True)
    forced.write_parquet(pd.DataFrame({"Size": sizes}), tmp_path / "x.parquet", order_by="Size", descending=True)
    read = pq.read_table(tmp_path / "x.parquet")
    assert read.to_pydict() == {"Size": ["large", "medium", "small"]} and not read["Size"].type.ordered


def test_text_files(forced, tmp_path):
    for name, text, options in [
        ("a.csv", "k,id\n2,1\n1,2\n", None),
        ("b.CSV", "\ufeffk;id\r\n2;1\r\n1;2\r\n", {"delimiter": ";"}),
        ("c.tsv", "k\tid\n2\t1\n1\t2", None),
        ("d.jsonl", '{"k": 2, "id": 1}\n{"k": 1, "id": 2}\n', None),
    ]:
        (tmp_path / name).write_bytes(text.encode())
        forced.register_file("t", tmp_path / name, options=options)
        assert forced.sql("SELECT id FROM t ORDER BY k").to_arrow()["id"].to_pylist() == [2, 1], name


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gpu.sort(TABLE, "ID"), KeyError, "Did you mean 'id'"),
        (lambda: gpu.sort(TABLE, "price"), KeyError, r"'price', which is none of the columns \['id', 'k'\]"),
        (lambda: gpu.sort(TABLE), ValueError, "which of the 2 columns"),
        (lambda: gpu.sort(TABLE, []), ValueError, "names no column"),
        (lambda: gpu.sort(TABLE, [("k", "descending")]), TypeError, "not a string"),
        (lambda: gpu.sort(pa.table([[1], [2]], ["a", "a"]), "a"), ValueError, "several columns"),
        (lambda: gpu.sort(TABLE, "k", descending=[True, False]), ValueError, "descending has 2 values for 1"),
        (lambda: gpu.sort(TABLE, "k", nulls_last="no"), TypeError, "nulls_last"),
        (lambda: gpu.sort(TABLE, "k", limit=-1), ValueError, "limit"),
        (lambda: gpu.sort(TABLE, "k", limit=1.5), TypeError, "limit"),
        (lambda: gpu.sort([3, 1, 2]), TypeError, "it is a list"),
        (lambda: gpu.sql("SELECT 1", t={1, 2}), TypeError, "the table 't'"),
        (lambda: gpu.sql("SELECT price FROM t", t=TABLE), gpu.Error, "No field named price"),
        (lambda: gpu.sql("SELECT 1", t="missing.csv"), FileNotFoundError, "missing.csv"),
        (lambda: gpu.sql("SELECT 1", t=__file__), ValueError, "format must be"),
        (lambda: gpu.Session({"gpu_sort.min_row": 1}), ValueError, "gpu_sort.min_row"),
        (lambda: gpu.Session({"gpu_sort.fallback": "maybe"}), ValueError, "gpu_sort.fallback"),
        (lambda: gpu.write_parquet(TABLE, "x", order_by="k", partition_by="z"), KeyError, "partition_by"),
        (lambda: gpu.write_parquet(TABLE, "x", order_by="k", compression="zip"), gpu.Error, "zip"),
        (lambda: gpu.write_parquet(TABLE, "x", order_by="k", options={"speed": 1}), gpu.Error, "speed"),
        (lambda: gpu.write_parquet(__file__, "x", order_by="k"), gpu.Error, "(?i)parquet"),
        (
            lambda: gpu.Session({"gpu_sort.device": 999, "gpu_sort.min_rows": 0, "gpu_sort.fallback": False}).sort(
                TABLE, "k"
            ),
            gpu.Error,
            "GPU",
        ),
    ],
)
def test_an_error_names_its_cause(call, error, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error, match=message):
        call()
    assert not list(tmp_path.iterdir())


def test_a_result_shows_its_ends(monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    table = pa.table({"n": range(2000), "<b>": [None, "日本\n\x1b", "x" * 99, ""] * 500, "cut off" * 4: range(2000)})
    result = gpu.sort(table, "n")
    lines = repr(result).splitlines()
    assert [line.split()[:2] for line in lines[:2] + lines[3:5]] == [
        ["n", "<b>"],
        ["Int64", "Utf8"],
        ["0", "null"],
        ["1", r"日本\n\x1b"],
    ]
    assert (
        len(lines) == 15
        and max(map(len, lines)) <= 60
        and lines[-2].startswith("1999")
        and lines[-1] == "2,000 rows × 3 columns"
    )
    assert "&lt;b&gt;" in result._repr_html_() and "<b>" not in result._repr_html_()
    assert repr(gpu.sql("CREATE TABLE t (a INT)")) == "0 rows × 0 columns"


def test_gpu_info_says_why_not():
    info = gpu.gpu_info(999)
    assert not info and "GPU" in info.reason and info.name is None


def test_the_folder_of_a_null_is_read_as_null(tmp_path):
    session = gpu.Session()
    session.write_parquet(
        pa.table({"x": [1, 2, 3], "p": [7, None, 7]}), f"{tmp_path}/", order_by="x", partition_by=["p"]
    )
    session.sql(
        f"CREATE EXTERNAL TABLE h (x BIGINT, p INT) STORED AS PARQUET PARTITIONED BY (p) LOCATION '{tmp_path}/'"
    )
    assert session.sql("SELECT p FROM h ORDER BY x").to_arrow()["p"].to_pylist() == [7, None, 7]
    assert session.sql(f"SELECT x FROM '{tmp_path}/' WHERE p IS NULL").to_arrow()["x"].to_pylist() == [2]


def test_the_schema_gpu_can_be_created_as_on_stock():
    session = gpu.Session()
    session.sql("CREATE SCHEMA gpu")
    session.sql("CREATE TABLE gpu.t AS SELECT 1")
    assert len(session.sql("SELECT * FROM gpu.t")) == 1
