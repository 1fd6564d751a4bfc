"""Times as-of joins of trades and quotes in memory, beside DuckDB and Polars."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import duckdb
import numpy
import polars
import pyarrow

import datafusion_gpu_sort as gpu
from peers import median_ms

SYMBOLS = 5000
DAY_MICROS = 86_400_000_000
# The faster peer's time over ours on the GPU, and ours without one over DuckDB's.
TARGETS = (6, 3)
JOBS = {"j1": ["symbol"], "j2": []}


def generate(rows: int, values: list[str], seed: int, *, is_sorted: bool) -> Any:
    """No two rows have one time, so all engines have one answer."""
    random, step = numpy.random.default_rng(seed), DAY_MICROS // rows
    times = numpy.arange(rows) * step + random.integers(0, step, rows)
    symbols = pyarrow.array([f"S{number}" for number in range(SYMBOLS)]).take(random.integers(0, SYMBOLS, rows))
    columns = {"time": pyarrow.array(times if is_sorted else random.permutation(times), pyarrow.timestamp("us"))}
    return pyarrow.table(columns | {"symbol": symbols} | {name: random.random(rows) for name in values})


class Engines:
    """Each has its own form of the tables, which is made outside the timing."""

    def __init__(self, rows: int, by: list[str], *, is_sorted: bool) -> None:
        self.by, self.is_sorted = by, is_sorted
        self.trades = generate(rows, ["price", "size"], 1, is_sorted=is_sorted)
        self.quotes = generate(rows, ["bid", "ask"], 2, is_sorted=is_sorted).select(["time", *by, "bid", "ask"])
        self.frames = [polars.DataFrame(table).lazy() for table in (self.trades, self.quotes)]
        self.database = duckdb.connect()
        self.database.execute("SET enable_progress_bar = false")
        self.database.from_arrow(self.trades).create("trades")
        self.database.from_arrow(self.quotes).create("quotes")

    def ours(self, session: gpu.Session) -> Any:
        return session.join_asof(self.trades, self.quotes, on="time", by=self.by).to_arrow()

    def in_duckdb(self) -> Any:
        keys = ", ".join([*self.by, "time"])
        return self.database.sql(f"FROM trades ASOF LEFT JOIN quotes USING ({keys})").to_arrow_table()

    def in_polars(self) -> Any:
        left, right = (frame if self.is_sorted else frame.sort("time") for frame in self.frames)
        return left.join_asof(right, on="time", by=self.by or None, check_sortedness=False).collect()

    def digest(self, result: Any) -> object:
        return (
            self.database.from_arrow(result).aggregate("count(*), sum(hash(time, symbol, price, bid, ask))").fetchall()
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=30_000_000, help="of each side")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each side, after one that warms it up")
    args = parser.parse_args()
    print(gpu.gpu_info())
    sessions = [gpu.Session({"gpu_sort.enabled": enabled}, progress=False) for enabled in (True, False)]
    print(f"job input       gpu    cores   duckdb   polars  faster peer / gpu, and cores / duckdb: targets {TARGETS}")
    for order in ["random", "sorted"]:
        for name, by in JOBS.items():
            engines = Engines(args.rows, by, is_sorted=order == "sorted")
            ours: list[Callable[[], Any]] = [partial(engines.ours, session) for session in sessions]
            times = [median_ms(run, args.repeats) for run in [*ours, engines.in_duckdb, engines.in_polars]]
            expected = engines.digest(engines.in_duckdb())
            if any(engines.digest(run()) != expected for run in ours):
                raise SystemExit(f"the rows of {name} differ from DuckDB's")
            figures = " ".join(f"{time:8.0f}" for time in times)
            print(f"{name}  {order} {figures} {min(times[2:]) / times[0]:6.1f} {times[1] / times[2]:6.2f}", flush=True)


if __name__ == "__main__":
    main()
