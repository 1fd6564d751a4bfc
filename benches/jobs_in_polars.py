"""The jobs of `jobs.tsv` in Polars' own terms."""

import datetime
from collections.abc import Callable
from decimal import Decimal

import polars as pl

BY_SHIPMENT = ["l_shipdate", "l_orderkey", "l_linenumber"]
DECIMAL_PRICE = pl.col("l_extendedprice")
PRICE = DECIMAL_PRICE.cast(pl.Float64)
ROW = pl.int_range(pl.len())
LATEST_FIRST = [-pl.col("l_shipdate").to_physical(), pl.col("l_orderkey"), pl.col("l_linenumber")]
IS_LATEST = ROW.over("l_partkey", order_by=LATEST_FIRST) == 0


def filtered(t: pl.LazyFrame) -> pl.LazyFrame:
    kept = t.filter(pl.col("l_shipdate") >= datetime.date(1995, 1, 1), pl.col("l_discount") > Decimal("0.03"))
    columns = kept.select("l_orderkey", "l_shipmode", "l_extendedprice")
    return columns.sort("l_extendedprice", "l_orderkey", descending=[True, False])


def deduplicated(t: pl.LazyFrame) -> pl.LazyFrame:
    place = ROW.over("l_orderkey", order_by=[-DECIMAL_PRICE, pl.col("l_linenumber")])
    return t.filter(place == 0).sort("l_shipdate", "l_orderkey")


def features(t: pl.LazyFrame) -> pl.LazyFrame:
    return t.sort("l_partkey", *BY_SHIPMENT).select(
        "l_partkey",
        *BY_SHIPMENT,
        before=pl.col("l_extendedprice").shift().over("l_partkey"),
        so_far=pl.col("l_quantity").cum_sum().over("l_partkey"),
    )


def ranked(t: pl.LazyFrame) -> pl.LazyFrame:
    rank = pl.col("l_extendedprice").rank("min").over("l_suppkey")
    return t.select("l_orderkey", "l_linenumber", "l_shipdate", r=rank).sort(BY_SHIPMENT)


def median_gaps(t: pl.LazyFrame) -> pl.LazyFrame:
    gaps = t.sort("l_partkey", *BY_SHIPMENT).select("l_shipmode", gap=pl.col("l_orderkey").diff().over("l_partkey"))
    return gaps.group_by("l_shipmode").agg(n=pl.col("gap").count(), m=pl.col("gap").median())


def running_total(t: pl.LazyFrame) -> pl.LazyFrame:
    """Peers share a total, so it is summed by day first."""
    keys = ["l_suppkey", "l_shipdate"]
    daily = t.group_by(keys).agg(s=DECIMAL_PRICE.sum())
    running = daily.with_columns(pl.col("s").cum_sum().over("l_suppkey", order_by="l_shipdate"))
    return t.select(keys).join(running, on=keys)


def moving(t: pl.LazyFrame) -> pl.LazyFrame:
    """Polars has no rolling mean of decimals, so this has the easier job of floats."""
    mean = pl.col("l_quantity").cast(pl.Float64).rolling_mean(7, min_samples=1)
    most = PRICE.rolling_max(7, min_samples=1)
    over = [function.over("l_suppkey", order_by=BY_SHIPMENT) for function in (mean, most)]
    return t.select("l_suppkey", "l_shipdate", *over)


def tiles(t: pl.LazyFrame) -> pl.LazyFrame:
    """The keys have no ties, so a row's number is its rank. Polars has no ntile, and these buckets are as even."""
    row = ROW.over("l_returnflag", order_by=["l_extendedprice", "l_orderkey", "l_linenumber"])
    numbered = t.select("l_orderkey", row=row, rows=pl.len().over("l_returnflag"))
    return numbered.select(
        "l_orderkey", t=pl.col("row") * 100 // pl.col("rows") + 1, p=pl.col("row") / (pl.col("rows") - 1)
    )


def percentiles(*percents: int) -> list[pl.Expr]:
    return [PRICE.quantile(percent / 100, "linear").alias(f"p{percent}") for percent in percents]


def price_bars(t: pl.LazyFrame) -> pl.LazyFrame:
    prices = DECIMAL_PRICE.sort_by(BY_SHIPMENT)
    ends = {"opening": prices.first(), "closing": prices.last()}
    return t.group_by("l_partkey").agg(pl.sum("l_quantity"), high=DECIMAL_PRICE.max(), low=DECIMAL_PRICE.min(), **ends)


QUERIES: dict[str, Callable[[pl.LazyFrame], pl.LazyFrame]] = {
    "f01": lambda t: t.select("l_linenumber", "l_suppkey", "l_orderkey", "l_partkey").sort(pl.nth(0, 1, 2)),
    "f02": lambda t: t.select("l_comment", "l_partkey").sort("l_comment"),
    "f03": lambda t: t.sort(BY_SHIPMENT),
    "f04": filtered,
    "f05": lambda t: t.sort("l_extendedprice", *BY_SHIPMENT[1:], descending=[True, False, False]).head(100_000),
    "p1": lambda t: t.sort(BY_SHIPMENT),
    "p2": lambda t: t.sort(BY_SHIPMENT),
    "p3": lambda t: t.select(*BY_SHIPMENT, "l_extendedprice").sort(BY_SHIPMENT),
    "e1": deduplicated,
    "e2": features,
    "e3": ranked,
    "e4": median_gaps,
    "w01": lambda t: t.select("l_orderkey", DECIMAL_PRICE, r=DECIMAL_PRICE.rank("min")),
    "w02": lambda t: t.select(
        "l_suppkey",
        "l_orderkey",
        DECIMAL_PRICE,
        r=ROW.over("l_suppkey", order_by=["l_extendedprice", "l_orderkey"]) + 1,
    ),
    "w03": lambda t: t.filter(IS_LATEST),
    "w04": lambda t: t.select("l_suppkey", "l_orderkey", DECIMAL_PRICE).filter(
        DECIMAL_PRICE.rank("min", descending=True).over("l_suppkey") <= 3
    ),
    "w05": lambda t: t.select(
        "l_partkey",
        "l_shipdate",
        a=pl.col("l_shipdate").shift(1).over("l_partkey", order_by=BY_SHIPMENT),
        b=DECIMAL_PRICE.shift(-1).over("l_partkey", order_by=BY_SHIPMENT),
    ),
    "w06": running_total,
    "w07": moving,
    "w08": tiles,
    "w09": lambda t: t.select(
        "l_orderkey", "l_linenumber", r=ROW.over("l_orderkey", order_by=["l_shipdate", "l_linenumber"]) + 1
    ),
    "w10": lambda t: (
        t.filter(IS_LATEST).select("l_partkey", "l_shipdate", "l_orderkey", DECIMAL_PRICE).sort("l_partkey")
    ),
    "a01": lambda t: t.group_by("l_suppkey").agg(m=pl.median("l_extendedprice")),
    "a02": lambda t: t.group_by("l_shipmode").agg(pl.len(), PRICE.mean(), *percentiles(50, 90, 99)),
    "a03": lambda t: t.select(pl.len(), *percentiles(25, 50, 75)),
    "a04": lambda t: t.group_by("l_orderkey").agg(m=PRICE.median()),
    "a05": lambda t: t.group_by("l_shipdate", "l_linenumber").agg(m=PRICE.median(), s=PRICE.std()),
    "a06": lambda t: t.group_by("l_partkey").agg(pl.col("l_orderkey").sort_by(BY_SHIPMENT)),
    "a07": lambda t: t.group_by("l_partkey").agg(pl.col("l_shipmode").sort_by(BY_SHIPMENT).str.join(">")),
    "a08": price_bars,
    "a09": lambda t: t.group_by("l_suppkey").agg(pl.len(), pl.col("l_partkey", "l_orderkey").n_unique()),
    "a10": lambda t: t.select("l_suppkey", price=PRICE, m=PRICE.median().over("l_suppkey")),
    "m1": lambda t: t.sort(BY_SHIPMENT).select(*BY_SHIPMENT[1:], m=PRICE.rolling_median(1000, min_samples=1)),
}
