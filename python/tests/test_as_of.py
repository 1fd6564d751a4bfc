"""`join_asof`, beside pandas' `merge_asof`."""

import datetime
import os

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import datafusion_gpu_sort as gpu
from conftest import FORCED

SEEDS = int(os.environ.get("GPU_SORT_TEST_SEEDS", "60"))
WAYS = {
    "device": FORCED,
    "cores": {"gpu_sort.enabled": False},
    "device in parts": {**FORCED, "gpu_sort.device_memory_limit": "1M"},
}


def draw_side(random, rows, kind, spread):
    times = random.integers(-spread, spread, rows)
    frame = pd.DataFrame(
        {
            "time": {"int": times, "float": times / 4, "stamp": pd.to_datetime(times, unit="s").as_unit("us")}[kind],
            "symbol": pd.Series(random.integers(0, 30 if rows > 1000 else 3, rows)).map("s{}".format).astype("str"),
            "venue": random.integers(0, 2, rows),
            "value": np.where(random.random(rows) < 0.2, np.nan, random.random(rows)),
            "row": np.arange(rows, dtype=float),
        }
    )
    frame["symbol"] = frame["symbol"].mask(random.random(rows) < 0.1)
    return frame if kind == "int" else frame.assign(time=frame["time"].mask(random.random(rows) < 0.1))


def in_batches(frame):
    return pa.Table.from_batches(pa.Table.from_pandas(frame).to_batches(2000))


def by_pandas(left, right, by, strategy, **options):
    """pandas wants both sides sorted, refuses a null time, and lets null keys match."""
    usable = [side.dropna(subset=["time", *by]).sort_values("time", kind="stable") for side in (left, right)]
    joined = pd.merge_asof(*usable, on="time", by=by or None, direction=strategy, suffixes=("", "_right"), **options)
    return left.join(joined.set_axis(usable[0].index).drop(columns=left.columns))


@pytest.mark.parametrize("way", WAYS)
def test_random_joins_equal_those_of_pandas(way):
    session, in_parts = gpu.Session(WAYS[way]), way == "device in parts"
    for seed in range(SEEDS // 10 if in_parts else SEEDS):
        random = np.random.default_rng(seed)
        kind, spread = random.choice(["int", "float", "stamp"]), random.choice([3, 30, 3000])
        sizes = [60_000, 4000] if in_parts else random.integers(1, 80, 2)
        left, right = (draw_side(random, rows, kind, spread) for rows in sizes)
        left.index = random.permutation(len(left))
        steps = [None, 0, 2, 50][random.integers(4)]
        as_tolerance = {"int": int, "float": lambda it: it / 4, "stamp": lambda it: datetime.timedelta(seconds=it)}
        options = {
            "by": [["symbol"], ["venue", "symbol"], []][random.integers(3)],
            "strategy": ["backward", "forward", "nearest"][seed % 3],
            "allow_exact_matches": bool(seed // 3 % 2),
            "tolerance": None if steps is None else as_tolerance[kind](steps),
        }
        result = session.join_asof(in_batches(left), right, on="time", **options)
        assert (result.ran_on == "GPU") == (way != "cores"), result.ran_on
        expected = by_pandas(left, right, **options)
        pd.testing.assert_frame_equal(result.to_pandas(), expected, check_dtype=False, obj=f"seed {seed}, {options}")


@pytest.fixture(params=["device", "cores"])
def joining(request):
    return gpu.Session(WAYS[request.param])


def test_a_right_side_that_is_too_large_for_the_device_goes_to_the_cores():
    random = np.random.default_rng(0)
    left, right = (draw_side(random, rows, "int", 3000) for rows in [4000, 60_000])
    result = gpu.Session({**WAYS["device in parts"], "gpu_sort.fallback": True}).join_asof(left, right, on="time")
    assert result.ran_on.startswith("CPU") and "device_memory_limit" in result.ran_on
    pd.testing.assert_frame_equal(result.to_pandas(), by_pandas(left, right, [], "backward"), check_dtype=False)


def test_sides_of_many_batches_keep_their_order(joining):
    rows = 70_000
    left = pa.table({"t": np.arange(rows)[::-1] * 2})
    right = pa.concat_tables(pa.table({"t": times, "v": times}) for times in np.split(np.arange(rows) * 2 - 1, 7))
    assert joining.join_asof(left, right, on="t").to_arrow()["v"].to_pylist() == list(range(2 * rows - 3, -2, -2))


def test_names_that_differ_are_both_kept(joining):
    left = {"t": [5], "k": ["a"], "v": [1]}
    right = {"at": [4], "key": ["a"], "v": [2], "k": [3]}
    result = joining.join_asof(left, right, left_on="t", right_on="at", left_by="k", right_by="key", suffix="'2")
    assert list(result) == [{"t": 5, "k": "a", "v": 1, "at": 4, "key": "a", "v'2": 2, "k'2": 3}]


def test_units_and_kinds_of_text_are_widened(joining):
    left = pa.table({"t": pa.array([1, 2], pa.timestamp("s", "UTC")), "k": pa.array(["a", "a"]).dictionary_encode()})
    times = pa.array([1_000_000_001, 1_999_999_998], pa.timestamp("ns", "Asia/Tokyo"))
    right = pl.DataFrame(pa.table({"t": times, "k": ["a", "a"], "v": [1, 2]}))
    for nanos, expected in [(2, [None, 2]), (1, [None, None])]:
        result = joining.join_asof(left, right, on="t", by="k", tolerance=pd.Timedelta(nanos, "ns"))
        assert result.to_arrow()["v"].to_pylist() == expected
    days = {"t": [datetime.date(2020, 1, 3)]}, {"t": [datetime.date(2020, 1, 1)], "v": [1]}
    for hours, expected in [(47, None), (48, 1)]:
        assert next(iter(joining.join_asof(*days, on="t", tolerance=datetime.timedelta(hours=hours))))["v"] == expected


def test_any_column_of_the_right_side_comes_along(joining):
    grade = pd.Categorical(["low", "high"], ["low", "mid", "high"], ordered=True)
    right = pd.DataFrame(
        {"t": [1, 3], "grade": grade, "tags": [["x"], []], "none": None, "long": ["y" * 9000, "z"]}, index=[8, 9]
    )
    result = joining.join_asof(pd.DataFrame({"t": [3, 0, 2]}, index=list("abc")), right, on="t").to_pandas()
    assert list(result.columns) == ["t", "grade", "tags", "none", "long"] and list(result.index) == list("abc")
    assert result["long"].str.len().fillna(0).tolist() == [1, 0, 9000] and result["none"].isna().all()
    assert result["grade"].dtype == grade.dtype and result["grade"].cat.codes.tolist() == [2, -1, 0]
    assert [None if tags is None else list(tags) for tags in result["tags"]] == [[], None, ["x"]]


def test_an_empty_side_and_one_that_adds_no_column(joining):
    assert list(joining.join_asof({"t": [2, 1]}, {"t": [1]}, on="t")) == [{"t": 2}, {"t": 1}]
    rows = pa.table({"t": [1], "v": ["x"]})
    assert list(joining.join_asof(rows, rows[:0], on="t")) == [{"t": 1, "v": "x", "v_right": None}]
    assert joining.join_asof(rows[:0], rows, on="t").to_arrow().shape == (0, 3)


def test_files_and_sql(tmp_path, forced):
    pq.write_table(pa.table({"t": [5, 1]}), tmp_path / "left.parquet")
    (tmp_path / "right.csv").write_text("t,v\n4,first\n4,last\n0,early\n")
    sides = tmp_path / "left.parquet", tmp_path / "right.csv"
    assert gpu.join_asof(*sides, on="t").to_arrow()["v"].to_pylist() == ["last", "early"]
    for name, path in zip("lr", sides):
        forced.register(name, path)
    result = forced.sql("SELECT r.t FROM l ASOF JOIN r MATCH_CONDITION (l.t - $1 >= r.t) ORDER BY l.t", [1])
    assert (list(result), result.ran_on) == ([{"t": 0}, {"t": 4}], "GPU")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, ValueError, "on must name one column"),
        ({"on": "tim"}, KeyError, "Did you mean 'time'"),
        ({"left_on": "time"}, ValueError, "both left_on and right_on"),
        ({"left_on": "time", "right_on": "name"}, TypeError, "'time' .Int64. with the right side's 'name'"),
        ({"on": "time", "left_by": "name", "right_by": "time"}, TypeError, "'name' .* 'time' .* as keys"),
        ({"on": "time", "left_by": ["name", "time"], "right_by": "name"}, ValueError, "left_by names 2"),
        ({"on": "time", "strategy": "closest"}, ValueError, "strategy must be"),
        ({"on": "time", "tolerance": -1}, ValueError, "0 or more"),
        ({"on": "time", "tolerance": float("nan")}, ValueError, "0 or more"),
        ({"on": "time", "tolerance": "1s"}, TypeError, "a number or a timedelta"),
        ({"on": "time", "tolerance": datetime.timedelta(1)}, TypeError, "must be a number"),
        ({"on": "time", "allow_exact_matches": "no"}, TypeError, "True or False"),
        ({"on": "time", "suffix": ""}, ValueError, "another suffix"),
    ],
)
def test_an_error_names_its_cause(arguments, error, message):
    rows = {"time": [1], "name": ["a"]}
    with pytest.raises(error, match=message):
        gpu.join_asof(rows, rows, **arguments)
