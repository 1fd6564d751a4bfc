"""The jobs of `jobs.tsv`, which start from the Parquet file of `lineitem`, in each engine."""

import math
import re
from pathlib import Path
from typing import Any, Literal

import duckdb
import polars

import datafusion_gpu_sort as gpu
import jobs_in_polars
from measuring import BENCHES, read_tsv, sql_string

CODECS: dict[str, Literal["zstd", "snappy"]] = {"zstd": "zstd", "snappy": "snappy"}


def session_over(lineitem: Path, options: dict[str, bool] | None = None) -> gpu.Session:
    session = gpu.Session(options, progress=False)
    session.register_file("lineitem", lineitem, format="parquet")
    return session


def quiet_duckdb() -> duckdb.DuckDBPyConnection:
    return duckdb.connect().execute("SET enable_progress_bar = false")


class Job:
    """A query whose rows end in a PyArrow table or Polars' own frame, or in a file."""

    def __init__(self, row: dict[str, str], folder: Path) -> None:
        self.name, self.title, self.query, self.codec = row["name"], row["job"], row["sql"], CODECS.get(row["result"])
        # DuckDB has these two names only for windows.
        self.duckdb_query = self.query if " OVER " in self.query else re.sub(r"(first|last)_value", r"\1", self.query)
        self.file = folder / "result.parquet"

    def statement(self) -> str:
        codec = "zstd(3)" if self.codec == "zstd" else self.codec
        copy = f"COPY ({self.query}) TO {sql_string(self.file)} OPTIONS ('format.compression' '{codec}')"
        return copy if self.codec else self.query

    def duckdb_copy(self) -> str:
        return f"COPY ({self.duckdb_query}) TO {sql_string(self.file)} (COMPRESSION {self.codec})"

    def in_datafusion(self, session: gpu.Session) -> Any:
        return session.sql(self.statement()).to_arrow()

    def in_duckdb(self, database: duckdb.DuckDBPyConnection) -> Any:
        return database.execute(self.duckdb_copy()) if self.codec else database.sql(self.duckdb_query).to_arrow_table()

    def in_polars(self, lineitem: Path) -> Any:
        rows = jobs_in_polars.QUERIES[self.name](polars.scan_parquet(lineitem))
        return rows.sink_parquet(self.file, compression=self.codec) if self.codec else rows.collect()

    def digest(self, result: Any, database: duckdb.DuckDBPyConnection) -> tuple[Any, ...]:
        """The number of rows, a sum of the hashes of whole rows, and the sum of each float column."""
        rows = database.read_parquet(str(self.file)) if self.codec else database.from_arrow(result)
        kinds = database.sql(self.duckdb_query).types
        columns = {f'CAST("{name}" AS {kind})': kind == "DOUBLE" for name, kind in zip(rows.columns, kinds)}
        exact = ", ".join(column for column, is_float in columns.items() if not is_float)
        sums = "".join(f", fsum({column})" for column, is_float in columns.items() if is_float)
        return rows.aggregate(f"count(*), sum(hash({exact})){sums}").fetchall()[0]


def are_alike(a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
    """Of two digests."""
    return a[:2] == b[:2] and all(math.isclose(x, y, rel_tol=1e-6) for x, y in zip(a[2:], b[2:]))


def all_jobs(folder: Path) -> dict[str, Job]:
    return {row["name"]: Job(row, folder) for row in read_tsv(BENCHES / "jobs.tsv")}
