"""Each library's own types, against that library's own sort."""

import datetime
import decimal
import random

import datafusion
import duckdb
import pandas as pd
import polars as pl
import polars.testing
import pyarrow as pa
import pyarrow.compute as pc
import pytest

ROWS = 700
SIZES = ["small", "medium", "large", "unused"]


def drawn(values, seed, nulls=True):
    return random.Random(seed).choices([*values, *([None] if nulls else [])], k=ROWS)


def arrow_table():
    words = ["", "a", "ab", "b", "Zürich", "a string that is longer than a view holds"]
    return pa.table(
        {
            "id": range(ROWS),
            "int": pa.array(drawn(range(-3, 4), 1), pa.int16()),
            "float": pa.array(drawn([-1.5, 0.0, 2.0, float("inf")], 2)),
            "text": pa.array(drawn(words, 3)),
            "large": pa.array(drawn(words, 4), pa.large_string()),
            "decimal": pa.array(drawn([decimal.Decimal("-1.25"), decimal.Decimal("7.00")], 5)),
            "time": pa.array(drawn(range(5), 6), pa.timestamp("us", "Europe/Paris")),
            "flag": pa.array(drawn([False, True], 7)),
            "list": pa.array(drawn([[], [1, None], [2]], 8)),
            "struct": pa.array(drawn([{"x": 1}, {"x": None}], 9)),
            "nothing": pa.nulls(ROWS),
        },
        metadata={"kept": "as it is"},
    )


@pytest.mark.parametrize("shape", ["whole", "chunked", "sliced", "empty", "no chunks"])
def test_pyarrow_tables(session, shape):
    table = arrow_table()
    table = {
        "whole": table,
        "chunked": pa.concat_tables([table.slice(0, 3), table.slice(3, 0), table.slice(3, 400), table.slice(403)]),
        "sliced": table.slice(37, 500),
        "empty": table.slice(0, 0),
        "no chunks": pa.Table.from_batches([], table.schema),
    }[shape]
    for by, descending in [
        (["int"], [False]),
        (["text", "float"], [True, False]),
        (["flag", "decimal", "time", "large"], [True, True, False, True]),
    ]:
        keys = [(name, "descending" if down else "ascending") for name, down in zip(by, descending)]
        indices = pc.sort_indices(table, keys)
        assert (
            session.sort(table, by, descending=descending).to_arrow().equals(table.take(indices), check_metadata=True)
        )
        assert session.argsort(table, by, descending=descending).to_arrow().to_pylist() == indices.to_pylist()
        assert session.sort(table, by, descending=descending, limit=77).to_arrow() == table.take(indices[:77])


def test_arrays_batches_and_readers(session):
    table = arrow_table()
    expected = table.sort_by("text")
    for data in [table.to_batches()[0], table.to_reader(100), session.sort(table, "id")]:
        assert pa.table(session.sort(data, "text")) == expected
    for array in [table["text"], table["text"].combine_chunks()]:
        assert session.sort(array).to_arrow() == expected["text"]
        assert session.argsort(array, limit=0).to_arrow().type == pa.uint64()
    assert session.sort(table["struct"]).to_arrow().to_pylist()[0] == {"x": 1}


def test_pandas_frames(session):
    frame = pd.DataFrame(
        {
            "size": pd.Categorical(drawn(SIZES[:3], 1), SIZES, ordered=True),
            "unordered": pd.Categorical(drawn("xyz", 2), list("zyxw")),
            "Int64": pd.array(drawn(range(4), 3), "Int64"),
            "boolean": pd.array(drawn([False, True], 4), "boolean"),
            "string": pd.array(drawn("abc", 5), "string"),
            "float": pd.array(drawn([0.5, -2.0, float("nan")], 6, nulls=False), "float64"),
            "day": pd.to_datetime(drawn([datetime.datetime(2020, 1, day) for day in (1, 2)], 7)),
        },
        index=pd.Index([f"row {row}" for row in range(ROWS)], name="label"),
    )
    for by, ascending, place in [
        ("size", True, "last"),
        (["size", "Int64"], False, "first"),
        (["float", "string", "day"], False, "last"),
    ]:
        for rows in [frame, frame.iloc[:0]]:
            ours = session.sort(rows, by, descending=not ascending, nulls_last=place == "last").to_pandas()
            pd.testing.assert_frame_equal(
                ours, rows.sort_values(by, ascending=ascending, na_position=place, kind="stable")
            )

    assert session.sort(frame, "size", limit=0).to_pandas()["size"].dtype == frame["size"].dtype

    # As the manual says, an unordered categorical goes by its values.
    ours = session.sort(frame, "unordered").to_pandas()["unordered"]
    assert ours.dtype == frame["unordered"].dtype and list(ours.dropna()) == sorted(frame["unordered"].dropna())
    assert list(session.sort(frame["size"]).to_pandas().dropna().unique()) == SIZES[:3]


def test_polars_frames(session):
    frame = pl.DataFrame(
        {
            "id": range(ROWS),
            "size": pl.Series(drawn(SIZES[:3], 1), dtype=pl.Enum(SIZES)),
            "category": pl.Series(drawn("zxy", 2), dtype=pl.Categorical),
            "view": drawn(
                ["short", "a string that is longer than a view holds", "another of that kind, and as long"], 3
            ),
            "float": drawn([1.0, float("nan"), -1.0], 4),
            "date": drawn([datetime.date(2020, 1, day) for day in (1, 2)], 5),
            "list": drawn([["a"], []], 6),
        }
    )
    for rows in [frame, pl.concat([frame[400:], frame[:400]], rechunk=False), frame.clear()]:
        for by, descending, nulls_last in [
            (["size"], False, False),
            (["category", "view"], [True, False], True),
            (["float", "date"], True, [False, True]),
        ]:
            flags = {"descending": descending, "nulls_last": nulls_last}
            polars.testing.assert_frame_equal(
                session.sort(rows, by, **flags).to_polars(), rows.sort(by, **flags, maintain_order=True)
            )
    polars.testing.assert_series_equal(session.sort(frame["size"]).to_polars(), frame["size"].sort(nulls_last=True))


def test_duckdb_and_datafusion(session):
    table = arrow_table().select(["id", "int", "text"])
    expected = duckdb.from_arrow(table).order("text DESC, id").fetchall()
    for data in [duckdb.from_arrow(table), datafusion.SessionContext().from_arrow(table)]:
        ours = session.sort(data, ["text", "id"], descending=[True, False])
        assert duckdb.from_arrow(ours).fetchall() == expected
        assert pa.table(datafusion.SessionContext().from_arrow(ours)) == ours.to_arrow()


def test_dictionaries_that_differ_between_chunks(session):
    def chunks(ordered):
        return pa.chunked_array(
            pa.DictionaryArray.from_arrays(
                pa.array(range(100), pa.int16()), [f"{row * 7 % 100} {letter}" for row in range(100)], ordered=ordered
            )
            for letter in "ab"
        )

    assert session.sort(chunks(False)).to_arrow().to_pylist() == sorted(chunks(False).to_pylist())
    with pytest.raises(ValueError, match="'size' have different|\"size\" have different"):
        session.sort(pa.table({"size": chunks(True)}))


def test_any_name_is_a_name(session):
    names = ["Mixed Case", 'a"b', "t.x", "", "1", "twice", "twice"]
    table = pa.table([pa.array([2, 1, 3])] * len(names), names)
    for name in names[:5]:
        assert session.sort(table, name).to_arrow() == table.take([1, 0, 2])
