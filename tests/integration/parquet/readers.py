"""Reads each `*.ours` file of a folder beside its `*.stock` twin, with PyArrow and with DuckDB."""

import sys
from pathlib import Path

import duckdb
import pyarrow
import pyarrow.parquet


def as_bytes(table):
    """Unlike `equals`, this finds a NaN equal to a NaN."""
    columns = [column.combine_chunks() for column in table.columns]
    return [
        column.view(f"int{column.type.bit_width}") if pyarrow.types.is_floating(column.type) else column
        for column in columns
    ]


folder = Path(sys.argv[1])
files = sorted(folder.glob("*.ours"))
for ours in files:
    paths = [str(ours), str(ours.with_suffix(".stock"))]
    tables = [pyarrow.parquet.read_table(path) for path in paths]
    assert tables[0].schema.equals(tables[1].schema, check_metadata=True), ours
    assert as_bytes(tables[0]) == as_bytes(tables[1]), ours

    # DuckDB has no reader for Hadoop's framing of LZ4, whoever writes it.
    if ours.suffixes[0] != ".lz4":
        digest = "SELECT count(*), bit_xor(hash(t)) FROM read_parquet(?, file_row_number = true) t"
        assert len({duckdb.execute(digest, [path]).fetchone() for path in paths}) == 1, ours

counts = "SELECT part, count(*) FROM read_parquet(?, hive_partitioning = true) GROUP BY part"
parts = dict(duckdb.execute(counts, [f"{folder}/hive/*/*.parquet"]).fetchall())
assert len(parts) == 12 and set(parts.values()) == {500}, parts
assert {None, "", "in/out", "in%2Fout", "k = v"} < set(parts), parts
print(len(files), "files")
