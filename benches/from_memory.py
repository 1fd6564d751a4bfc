"""Twelve sorts from a table in Python to a table in Python, beside DuckDB and Polars."""

import statistics
from collections.abc import Callable, Iterator
from typing import Any

import duckdb
import pandas
import polars
import pyarrow.parquet

import datafusion_gpu_sort as gpu
from measuring import BENCHES, Row, Setup, median_ms, note, read_tsv


class Sort:
    """Each engine gets the query's columns in its own form, which is made outside the timing."""

    def __init__(self, workload: dict[str, str], lineitem: Any) -> None:
        self.keys = workload["keys"].split(",")
        self.by = [key.removesuffix(" DESC") for key in self.keys]
        self.descending = [key.endswith(" DESC") for key in self.keys]
        self.table = lineitem.select(self.by + (workload["payload"] or "").replace(",", " ").split())

    def ours(self, data: Any) -> Any:
        return gpu.sort(data, self.by, descending=self.descending).to_arrow()

    def sides(self) -> dict[str, Callable[[], object]]:
        in_polars = polars.DataFrame(self.table).rechunk()
        in_pandas = self.table.combine_chunks().to_pandas(types_mapper=pandas.ArrowDtype)
        return {
            "From PyArrow": lambda: self.ours(self.table),
            "From Polars": lambda: self.ours(in_polars),
            "From pandas": lambda: self.ours(in_pandas),
            "DuckDB": lambda: duckdb.from_arrow(self.table).order(", ".join(self.keys)).to_arrow_table(),
            "Polars": lambda: in_polars.sort(self.by, descending=self.descending),
        }

    def check(self) -> None:
        """Both sorts are stable, so there is one right result."""
        expected = polars.DataFrame(self.table).sort(self.by, descending=self.descending, maintain_order=True)
        if not polars.DataFrame(self.ours(self.table)).equals(expected):
            raise SystemExit(f"the result by {self.keys} is wrong")


def beside_peers(setup: Setup) -> Iterator[Row]:
    lineitem, ratios = pyarrow.parquet.read_table(setup.lineitem()), []
    for workload in read_tsv(BENCHES / "support" / "workloads.tsv"):
        if setup.wants(workload["name"]):
            sort = Sort(workload, lineitem)
            sort.check()
            times = {side: median_ms(run, setup.runs) for side, run in sort.sides().items()}
            ratios.append(min(times["DuckDB"], times["Polars"]) / times["From PyArrow"])
            yield {"Query": workload["name"], **times}
    if ratios:
        figures = f"geometric mean {statistics.geometric_mean(ratios):.1f}, least {min(ratios):.1f}"
        note(f"faster peer / GPU: {figures}, targets (5, 2); a frame's target is 1.5 times a table's time")
