"""Writes one table into a folder, in the usual ways of PyArrow, pandas, Polars and DuckDB."""

import datetime
import decimal
import random
import sys
from pathlib import Path

import duckdb
import polars
import pyarrow
import pyarrow.parquet

ROWS = 25_000
draw = random.Random(1)
start = datetime.datetime(1960, 1, 1)


def column(value, data_type, null_share=0.1):
    return pyarrow.array([None if draw.random() < null_share else value() for _ in range(ROWS)], data_type)


table = pyarrow.table(
    {
        "id": [row * 7919 % ROWS for row in range(ROWS)],
        "small": column(lambda: draw.randrange(-100, 100), pyarrow.int8()),
        "unsigned": column(lambda: draw.getrandbits(32), pyarrow.uint32(), 0),
        "real": column(draw.random, pyarrow.float64()),
        "flag": column(lambda: draw.random() < 0.9, pyarrow.bool_()),
        "price": column(lambda: decimal.Decimal(draw.randrange(-(10**9), 10**9)) / 100, pyarrow.decimal128(15, 2)),
        "wide": column(lambda: decimal.Decimal(draw.randrange(-(10**25), 10**25)), pyarrow.decimal128(30, 0), 0.9),
        "day": column(lambda: start.date() + datetime.timedelta(draw.randrange(9000)), pyarrow.date32(), 0),
        "time": column(lambda: start + datetime.timedelta(seconds=draw.random() * 1e9), pyarrow.timestamp("us")),
        "mode": column(lambda: draw.choice(["", "AIR", "Schiff über See"]), pyarrow.string()),
        "text": column(lambda: f"{draw.getrandbits(90):x} and the same words again {draw.random()}", pyarrow.string()),
        "nothing": column(lambda: 0, pyarrow.int32(), 1),
    }
)

folder = Path(sys.argv[1])
pyarrow.parquet.write_table(table, folder / "pyarrow.parquet")
pyarrow.parquet.write_table(table, folder / "version_1.parquet", data_page_version="1.0", write_page_checksum=True)
pyarrow.parquet.write_table(table, folder / "version_2.parquet", data_page_version="2.0", compression="zstd")
pyarrow.parquet.write_table(table, folder / "spark.parquet", flavor="spark", store_schema=False)
pyarrow.parquet.write_table(table, folder / "brotli.parquet", compression="brotli")
table.to_pandas().to_parquet(folder / "pandas.parquet")
polars.from_arrow(table).write_parquet(folder / "polars.parquet")
duckdb.from_arrow(table).write_parquet(str(folder / "duckdb.parquet"))
# The `parquet` crate refuses DuckDB's deltas between large unsigned integers.
signed = table.drop_columns("unsigned")
duckdb.execute("COPY signed TO ? (PARQUET_VERSION v2, COMPRESSION zstd)", [str(folder / "duckdb_2.parquet")])
