"""Times the twelve sorts from a table in Python to a table in Python, beside PyArrow, Polars and DuckDB."""

import argparse
import json
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import pandas
import polars
import pyarrow

import datafusion_gpu_sort as gpu
from peers import BENCHES, median_ms, read_export, read_tsv

# As PyArrow's Parquet reader cuts a table.
CHUNK_ROWS = 131_072
PEERS = ["pyarrow", "polars", "duckdb"]


class Sort:
    """Each engine gets the query's columns in its own form, which is made outside the timing."""

    def __init__(self, workload: dict[str, str], lineitem: Any) -> None:
        self.name, self.keys = workload["name"], workload["keys"].split(",")
        self.by = [key.removesuffix(" DESC") for key in self.keys]
        self.descending = [key.endswith(" DESC") for key in self.keys]
        self.table = lineitem.select(self.by + (workload["payload"] or "").replace(",", " ").split())

    def ours(self, data: Any) -> Any:
        return gpu.sort(data, self.by, descending=self.descending).to_arrow()

    def in_pyarrow(self) -> Any:
        orders = ["descending" if descends else "ascending" for descends in self.descending]
        return self.table.sort_by(list(zip(self.by, orders)))

    def sides(self, chosen: list[str]) -> dict[str, Callable[[], object]]:
        in_polars = polars.DataFrame(self.table).rechunk()
        in_pandas = self.table.combine_chunks().to_pandas(types_mapper=pandas.ArrowDtype)
        ours = {
            "gpu": lambda: self.ours(self.table),
            "from polars": lambda: self.ours(in_polars),
            "from pandas": lambda: self.ours(in_pandas),
        }
        peers: dict[str, Callable[[], object]] = {
            "pyarrow": self.in_pyarrow,
            "polars": lambda: in_polars.sort(self.by, descending=self.descending).to_arrow(
                compat_level=polars.CompatLevel.newest()
            ),
            "duckdb": lambda: duckdb.from_arrow(self.table).order(", ".join(self.keys)).to_arrow_table(),
        }
        return {**ours, **{name: peers[name] for name in chosen}}

    def check(self) -> None:
        """Both sorts are stable, so there is one right result."""
        expected = polars.DataFrame(self.table).sort(self.by, descending=self.descending, maintain_order=True)
        if not polars.DataFrame(self.ours(self.table)).equals(expected):
            raise SystemExit(f"the result of {self.name} is wrong")


def read_lineitem(folder: Path) -> Any:
    """PyArrow cannot sort views, so all sides get plain strings."""
    table = read_export(folder)
    fields = [
        field.with_type(pyarrow.large_string()) if field.type == pyarrow.string_view() else field
        for field in table.schema
    ]
    return pyarrow.Table.from_batches(table.cast(pyarrow.schema(fields)).combine_chunks().to_batches(CHUNK_ROWS))


def compare(sorts: list[Sort], repeats: int, peers: list[str], from_rust: dict[str, float]) -> None:
    ratios: dict[str, list[float]] = {}
    for sort in sorts:
        sort.check()
        times = {side: median_ms(run, repeats) for side, run in sort.sides(peers).items()}
        print(sort.name, "  ".join(f"{side} {ms:.0f}" for side, ms in times.items()), flush=True)
        of_sort = {
            "a frame / PyArrow's table (target 1.5)": max(times["from polars"], times["from pandas"]) / times["gpu"]
        }
        if peers:
            fastest = min(times[peer] for peer in peers)
            of_sort["the fastest peer / ours (target 5, and 2 on each)"] = fastest / times["gpu"]
        if sort.name in from_rust:
            of_sort["ours / from Rust (target 1.2)"] = times["gpu"] / from_rust[sort.name]
        for name, ratio in of_sort.items():
            ratios.setdefault(name, []).append(ratio)
    for name, values in ratios.items():
        print(
            f"{name}: geometric mean {statistics.geometric_mean(values):.2f}, from {min(values):.2f} to {max(values):.2f}"
        )


def compare_small(sorts: list[Sort]) -> None:
    """Prints PyArrow's time, and ours less that."""
    times = [(median_ms(sort.in_pyarrow, 21), median_ms(partial(sort.ours, sort.table), 21)) for sort in sorts]
    print(f"{sorts[0].table.num_rows:7}", " ".join(f"{theirs:6.2f} {ours - theirs:+6.2f}" for theirs, ours in times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="the folder of `tpch_sort --export`")
    parser.add_argument("--report", type=Path, help="the JSON of the same run, for the times from Rust")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each side, after one that warms it up")
    parser.add_argument("--queries", nargs="+", help="run only these, such as s01 s06")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="time only these, or none")
    parser.add_argument("--rows", type=int, nargs="+", help="instead, compare with PyArrow on so many rows")
    args = parser.parse_args()
    print(gpu.gpu_info())
    lineitem, workloads = read_lineitem(args.table), read_tsv(BENCHES / "support" / "workloads.tsv")
    workloads = [workload for workload in workloads if not args.queries or workload["name"] in args.queries]
    for rows in args.rows or []:
        compare_small([Sort(workload, lineitem.slice(0, rows)) for workload in workloads])
    if args.rows:
        return print("target: no more than +1 ms")
    results = json.loads(args.report.read_text())["results"] if args.report else []
    from_rust = {result["name"]: result["gpu_collected_ms"] for result in results}
    compare([Sort(workload, lineitem) for workload in workloads], args.repeats, args.peers, from_rust)


if __name__ == "__main__":
    main()
