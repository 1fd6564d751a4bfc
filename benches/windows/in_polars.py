"""The queries of `queries.tsv`, as a user of Polars writes them."""

from collections.abc import Callable

import polars
from polars import col

PolarsQuery = Callable[[polars.LazyFrame], polars.LazyFrame]

ROW = polars.int_range(polars.len())
PRICE = col("l_extendedprice")
BY_DATE = ["l_shipdate", "l_orderkey", "l_linenumber"]
LATEST_FIRST = [-col("l_shipdate").to_physical(), col("l_orderkey"), col("l_linenumber")]
IS_LATEST = ROW.over("l_partkey", order_by=LATEST_FIRST) == 0


def running_total(table: polars.LazyFrame) -> polars.LazyFrame:
    """Peers share a total, so it is summed by day first."""
    keys = ["l_suppkey", "l_shipdate"]
    daily = table.group_by(keys).agg(s=PRICE.sum())
    running = daily.with_columns(col("s").cum_sum().over("l_suppkey", order_by="l_shipdate"))
    return table.select(keys).join(running, on=keys)


def moving(table: polars.LazyFrame) -> polars.LazyFrame:
    """Polars has no rolling mean of decimals, so this has the easier job of floats."""
    mean = col("l_quantity").cast(polars.Float64).rolling_mean(7, min_samples=1)
    most = PRICE.cast(polars.Float64).rolling_max(7, min_samples=1)
    over = [function.over("l_suppkey", order_by=BY_DATE) for function in (mean, most)]
    return table.select("l_suppkey", "l_shipdate", *over)


def percentiles(table: polars.LazyFrame) -> polars.LazyFrame:
    """The keys have no ties, so a row's number is its rank. Polars has no ntile, and these buckets are as even."""
    row = ROW.over("l_returnflag", order_by=["l_extendedprice", "l_orderkey", "l_linenumber"])
    numbered = table.select("l_orderkey", row=row, rows=polars.len().over("l_returnflag"))
    return numbered.select("l_orderkey", t=col("row") * 100 // col("rows") + 1, p=col("row") / (col("rows") - 1))


QUERIES: dict[str, PolarsQuery] = {
    "w01": lambda t: t.select("l_orderkey", PRICE, r=PRICE.rank("min")),
    "w02": lambda t: t.select(
        "l_suppkey", "l_orderkey", PRICE, r=ROW.over("l_suppkey", order_by=["l_extendedprice", "l_orderkey"]) + 1
    ),
    "w03": lambda t: t.filter(IS_LATEST),
    "w04": lambda t: t.select("l_suppkey", "l_orderkey", PRICE).filter(
        PRICE.rank("min", descending=True).over("l_suppkey") <= 3
    ),
    "w05": lambda t: t.select(
        "l_partkey",
        "l_shipdate",
        a=col("l_shipdate").shift(1).over("l_partkey", order_by=BY_DATE),
        b=PRICE.shift(-1).over("l_partkey", order_by=BY_DATE),
    ),
    "w06": running_total,
    "w07": moving,
    "w08": percentiles,
    "w09": lambda t: t.select(
        "l_orderkey", "l_linenumber", r=ROW.over("l_orderkey", order_by=["l_shipdate", "l_linenumber"]) + 1
    ),
    "w10": lambda t: t.filter(IS_LATEST).select("l_partkey", "l_shipdate", "l_orderkey", PRICE).sort("l_partkey"),
}
