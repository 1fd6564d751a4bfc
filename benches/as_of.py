"""As-of joins of trades and quotes in memory, beside DuckDB and Polars."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy
import polars
import pyarrow

import datafusion_gpu_sort as gpu
from jobs import quiet_duckdb
from measuring import Row, Setup, median_ms, note, timed

SYMBOLS = 5000
DAY_MICROS = 86_400_000_000
ROWS_PER_SCALE = 3_000_000
JOBS = {"By symbol": ["symbol"], "By time alone": []}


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
        self.database = quiet_duckdb()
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


def beside_peers(setup: Setup) -> Iterator[Row]:
    on_gpu, on_cores = (gpu.Session({"gpu_sort.enabled": enabled}, progress=False) for enabled in (True, False))
    for order in ["random", "sorted"]:
        for name, by in JOBS.items():
            engines = Engines(int(setup.scale * ROWS_PER_SCALE), by, is_sorted=order == "sorted")
            checked: dict[str, Callable[[], Any]] = {
                "GPU": partial(engines.ours, on_gpu),
                "Without a GPU": partial(engines.ours, on_cores),
                "DuckDB": engines.in_duckdb,
            }
            row: Row = {"Join": f"{name}, in {order} order"}
            digests = []
            for side, join in checked.items():
                row[side], result = timed(join, setup.runs)
                digests.append(engines.digest(result))
                del result
            if any(digest != digests[-1] for digest in digests):
                raise SystemExit(f"{row['Join']}: the rows differ from DuckDB's")
            yield row | {"Polars": median_ms(engines.in_polars, setup.runs)}
    note("targets in random order: 6 times the faster peer, and without a GPU 3 times DuckDB's time")
