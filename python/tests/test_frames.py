"""Frames as people have them, against pandas' and Polars' own sorts."""

import datetime
import decimal
import random
import struct
import threading

import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import datafusion_gpu_sort as gpu

SEEDS = range(25)
NEGATIVE_NAN = struct.unpack("d", struct.pack("Q", 0xFFF8 << 48))[0]
FLOATS = [-0.0, 0.0, 1.5, -2.0, float("inf"), float("nan"), NEGATIVE_NAN]
DAYS = [datetime.datetime(2024, 2, day) for day in (1, 28, 29)]


def bits(values):
    return [struct.pack("d", value) for value in values]


def draw_pandas(draw):
    rows = draw.choice([0, 1, 7, 90])

    def some(values):
        return draw.choices(values, k=rows)

    columns = {
        "int": np.array(some(range(-2, 3)), "int32"),
        "Int64": pd.array(some([None, 1, 2**62 + 1]), "Int64"),
        "float": np.array(some([-0.0, 0.0, 1.5, float("nan")]), "float64"),
        "text": pd.array(some([None, "", "a", "Zürich"]), "string"),
        "time": pd.DatetimeIndex(some([None, *DAYS]), dtype="datetime64[us, Asia/Tokyo]"),
        "size": pd.Categorical(some([None, "s", "m"]), ["s", "m", "l"], ordered=True),
    }
    index = draw.choice(
        [
            pd.RangeIndex(rows),
            pd.RangeIndex(rows, name="id"),
            pd.RangeIndex(101, 101 + rows),
            pd.RangeIndex(3 * rows, 0, -3, name="int"),
            pd.Index(some("xyz"), name="label", dtype="str"),
            pd.Index(some(range(9)), dtype="int64"),
            pd.MultiIndex.from_arrays([np.array(some(range(3)), "int64"), np.arange(rows)], names=["a", None]),
        ]
    )
    frame = pd.DataFrame(columns).set_axis(index)
    return frame.iloc[draw.choice([slice(None), slice(2, None), slice(None, None, 2)])]


def as_sorted(expected, original):
    index = original.index
    is_default = isinstance(index, pd.RangeIndex) and (index.name, index.start, index.step) == (None, 0, 1)
    return expected.reset_index(drop=True) if is_default else expected


@pytest.mark.parametrize("seed", SEEDS)
def test_drawn_pandas_frames_and_series(session, seed):
    draw = random.Random(seed)
    frame = draw_pandas(draw)
    by = draw.sample([name for name in frame.columns if name != frame.index.name], draw.randint(1, 3))
    ascending, place = [draw.random() < 0.5 for _ in by], draw.choice(["first", "last"])
    flags = {"descending": [not up for up in ascending], "nulls_last": place == "last"}
    expected = frame.sort_values(by, ascending=ascending, na_position=place, kind="stable")
    ours = session.sort(frame, by, **flags).to_pandas()
    pd.testing.assert_frame_equal(ours, as_sorted(expected, frame), check_index_type=False)
    pd.testing.assert_frame_equal(frame.iloc[session.argsort(frame, by, **flags)], expected)

    series = frame[by[0]].rename(draw.choice([by[0], None, 7]))
    expected = as_sorted(series.sort_values(kind="stable"), frame)
    pd.testing.assert_series_equal(session.sort(series).to_pandas(), expected, check_index_type=False)


@pytest.mark.parametrize("seed", SEEDS)
def test_drawn_polars_frames(session, seed):
    draw = random.Random(seed)

    def chunk(rows):
        def some(values, dtype):
            return pl.Series(draw.choices([None, *values], k=rows), dtype=dtype)

        return pl.DataFrame(
            {
                "float": some(FLOATS, pl.Float64),
                "single": some(FLOATS, pl.Float32),
                "int": some(range(3), pl.UInt8),
                "text": some(["", "a", "a string that is longer than a view holds"], pl.String),
                "size": some(["s", "m"], pl.Enum(["s", "m", "l"])),
                "nothing": some([], pl.Null),
                "nested": some([{"a": {"b": 1}}, {"a": None}], pl.Struct({"a": pl.Struct({"b": pl.Int64})})),
                "nulls": some([[None], []], pl.List(pl.Null)),
            }
        )

    frame = pl.concat([chunk(draw.choice([0, 5, 60])) for _ in range(draw.randint(1, 3))], rechunk=False)
    frame = frame.slice(draw.choice([0, 3])).with_row_index()
    by = draw.sample(["float", "single", "int", "text", "size", "nothing"], draw.randint(1, 3))
    flags = {name: [draw.random() < 0.5 for _ in by] for name in ["descending", "nulls_last"]}
    ours = session.sort(draw.choice([frame, frame.lazy()]), by, **flags).to_polars()
    polars.testing.assert_frame_equal(ours, frame.sort(by, **flags, maintain_order=True))


def test_odd_floats_keep_their_bits_and_a_file_declares_no_order_for_them(forced, tmp_path):
    table = pa.table({"x": [NEGATIVE_NAN, 0.0, 1.0, -0.0, 0.0], "id": range(5)})
    expected = bits([0.0, -0.0, 0.0, 1.0, NEGATIVE_NAN])
    assert bits(forced.sort(table, "x").to_arrow()["x"].to_pylist()) == expected
    assert list(forced.argsort(pa.table({"s": table.select(["x"]).to_struct_array()}))) == [1, 3, 4, 2, 0]

    pq.write_table(table, tmp_path / "in.parquet")
    for source in [table, tmp_path / "in.parquet"]:
        forced.write_parquet(source, tmp_path / "x.parquet", order_by=["x", "id"])
        assert bits(pq.read_table(tmp_path / "x.parquet")["x"].to_pylist()) == expected
        assert not pq.read_metadata(tmp_path / "x.parquet").row_group(0).sorting_columns
    forced.write_parquet(table[1:3], tmp_path / "x.parquet", order_by="x")
    assert pq.read_metadata(tmp_path / "x.parquet").row_group(0).sorting_columns


def test_a_range_index_is_written_with_its_rows(forced, tmp_path):
    frame = pd.DataFrame({"x": [30, 10, 20]}, index=pd.RangeIndex(101, 104, name="id"))
    for source in [frame, pa.table(frame)]:
        forced.write_parquet(source, tmp_path / "x.parquet", order_by="x")
        assert pd.read_parquet(tmp_path / "x.parquet")["x"].to_dict() == {102: 10, 103: 20, 101: 30}


def test_a_query_is_not_read_through_the_metadata_of_its_input():
    frame = pd.DataFrame({"s": ["12", "3", "3"], "t": pd.DatetimeIndex(DAYS[:1] * 3, tz="UTC")}, index=[9, 4, 6])
    assert gpu.sql("SELECT CAST(s AS INT) s FROM f", f=frame).to_pandas()["s"].sum() == 18
    assert (
        str(gpu.sql("SELECT t AT TIME ZONE 'Asia/Tokyo' AS t FROM f", f=frame).to_pandas()["t"].dt.tz) == "Asia/Tokyo"
    )
    assert len(gpu.sql("SELECT DISTINCT * FROM f", f=frame)) == 2
    assert gpu.sql("SELECT * FROM f", f=frame.rename_axis("id")).column_names == ["s", "t", "id"]


def test_a_value_that_a_requested_type_cannot_hold_raises():
    narrow, session = pa.schema({"n": pa.int32()}), gpu.Session()
    for rows in [session.sql, session.stream]:
        with pytest.raises(pa.ArrowInvalid):
            pa.table(rows("SELECT 1099511627776 AS n"), schema=narrow)
        assert pa.table(rows("SELECT 7 AS n"), schema=narrow).schema == narrow


def test_slices_of_nested_structs_and_arrays_of_structs(session):
    inner = [{"a": {"b": row}} if row % 4 else None for row in range(20)]
    pairs = pa.array([[{"c": row}, None] for row in range(20)], pa.list_(pa.struct({"c": pa.int8()}), 2))
    table = pa.table({"k": range(20, 0, -1), "s": inner, "pairs": pairs}).slice(5, 11)
    assert session.sort(table, "k").to_arrow().to_pylist() == table.to_pylist()[::-1]
    structs = [{"a": 2, "b": 1}, {"a": 1, "b": 2}]
    for array in [pa.array(structs), pl.Series(structs)]:
        assert list(session.sort(array)) == structs[::-1]


def test_other_inputs_and_what_a_result_can_do(session):
    values = np.array([30, 10, 20])
    for data in [
        values,
        {"x": values},
        np.rec.fromarrays([values], names="x"),
        pyarrow.dataset.dataset(pa.table({"x": values})),
    ]:
        assert values[np.asarray(session.argsort(data))].tolist() == [10, 20, 30]
    result = session.sort(pa.table({"x": pa.chunked_array([[3, 1], [2, 0]])}))
    assert result.schema == pa.schema({"x": pa.int64()}) and session.sort(values).schema.types == [pa.int64()]
    assert [list(rows.to_arrow()["x"].to_numpy()) for rows in [result[1:3], result[-1:], result[9:]]] == [
        [1, 2],
        [3],
        [],
    ]


def test_a_result_says_where_its_work_ran(forced):
    table = pa.table({"x": [2, 1]})
    forced.register("t", table)
    assert forced.sort(table).ran_on == forced.sql("SELECT * FROM t ORDER BY x").ran_on == "GPU"
    assert gpu.sort(table).ran_on.startswith("CPU: the CPU is faster")
    assert "no usable GPU" in gpu.Session({"gpu_sort.device": 999, "gpu_sort.min_rows": 0}).sort(table).ran_on
    assert forced.sql("SELECT 1").ran_on == "CPU: there was no sort, window or ordered aggregate for the GPU"
    assert forced.explain("SELECT * FROM t ORDER BY x") in repr(forced.sql("EXPLAIN SELECT * FROM t ORDER BY x"))


def test_parameters_stay_values():
    moment = datetime.datetime(2024, 2, 29, 1, 2, 3, 4)
    for value in [
        "it's; DROP TABLE t --",
        None,
        True,
        2**64 - 1,
        np.int32(-7),
        0.1,
        b"\0",
        decimal.Decimal("-1.250"),
        moment,
        moment.replace(tzinfo=datetime.timezone(datetime.timedelta(hours=9))),
        moment.date(),
        moment.time(),
        [1, None, 3],
    ]:
        assert (
            list(gpu.sql("SELECT $1 AS v", [value])) == list(gpu.sql("SELECT $v AS v", {"v": value})) == [{"v": value}]
        )
    later = gpu.Session().stream("SELECT $1 + $2 AS v LIMIT $3", [moment, datetime.timedelta(days=1, seconds=1.5), 1])
    assert list(next(later)) == [{"v": moment + datetime.timedelta(days=1, seconds=1.5)}]
    assert len(gpu.sql("SELECT * FROM params WHERE x > $1", [1], params={"x": [1, 2]})) == 1
    with pytest.raises(gpu.Error, match=r"\$2"):
        gpu.sql("SELECT $1, $2", [1])
    with pytest.raises(TypeError, match=r"\$v is a set"):
        gpu.sql("SELECT $v", {"v": {1}})


def test_a_table_that_is_being_replaced_is_always_there():
    session, done = gpu.Session(), threading.Event()

    def replace():
        while not done.is_set():
            session.register("t", pa.table({"x": [1]}))

    session.register("t", pa.table({"x": [1]}))
    replacer = threading.Thread(target=replace)
    replacer.start()
    try:
        assert all(len(session.sql("SELECT * FROM t")) == 1 for _ in range(500))
    finally:
        done.set()
        replacer.join()


def test_tables_on_the_gpu_are_listed_under_any_name(forced):
    for name in ["t", "gpu.u"]:
        forced.register(name, pa.table({"x": [2, 1]}), on_gpu=True)
        forced.sql(f"SELECT * FROM {name} ORDER BY x")
        assert list(forced.sql("SELECT table_name FROM gpu.resident_columns"))[-1] == {"table_name": name[-1]}
