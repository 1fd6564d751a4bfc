"""Times DuckDB and Polars on the table that `tpch_sort --export` wrote, and adds that to its JSON."""

import argparse
import csv
import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb
import polars
import pyarrow
import pyarrow.ipc

WORKLOADS = Path(__file__).parent / "support" / "workloads.tsv"


def median_ms(query: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = query()
        times.append(1e3 * (time.perf_counter() - start))
        # Freed outside the timing.
        del result
    return statistics.median(times)


def sort_in_duckdb(database: duckdb.DuckDBPyConnection, columns: list[str], keys: list[str]) -> object:
    """EXPLAIN ANALYZE makes every row and drops it, as the streamed runs of the plugin do."""
    query = f"SELECT {', '.join(columns)} FROM lineitem ORDER BY {', '.join(keys)}"
    return database.execute(f"EXPLAIN ANALYZE {query}").fetchall()


def sort_in_polars(frame: polars.DataFrame, columns: list[str], keys: list[str]) -> object:
    return frame.select(columns).sort(columns[: len(keys)], descending=[key.endswith(" DESC") for key in keys])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="the folder of Arrow files")
    parser.add_argument("report", type=Path, help="the JSON of the same run")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each query; the median counts")
    args = parser.parse_args()

    files = sorted(args.table.glob("*.arrow"))
    exported = pyarrow.concat_tables(pyarrow.ipc.open_file(pyarrow.memory_map(str(f))).read_all() for f in files)
    # Each engine sorts from its own form of the table, which is made outside the timing.
    database = duckdb.connect()
    database.register("exported", exported)
    database.execute("CREATE TABLE lineitem AS FROM exported")
    frame = polars.DataFrame(exported).rechunk()

    with WORKLOADS.open() as file:
        workloads = {row["name"]: row for row in csv.DictReader(file, delimiter="\t")}
    report, ratios = json.loads(args.report.read_text()), []
    print("query   duckdb   polars      gpu  faster peer / gpu")
    for result in (result for result in report["results"] if result["name"] in workloads):
        if result["rows"] != exported.num_rows:
            raise SystemExit("the report is of another table")
        workload = workloads[result["name"]]
        keys = workload["keys"].split(",")
        columns = [key.removesuffix(" DESC") for key in keys] + (workload["payload"] or "").replace(",", " ").split()
        duckdb_ms = result["duckdb_ms"] = median_ms(partial(sort_in_duckdb, database, columns, keys), args.repeats)
        polars_ms = result["polars_ms"] = median_ms(partial(sort_in_polars, frame, columns, keys), args.repeats)
        ratios.append(min(duckdb_ms, polars_ms) / result["gpu_ms"])
        print(f"{result['name']:5} {duckdb_ms:8.0f} {polars_ms:8.0f} {result['gpu_ms']:8.1f} {ratios[-1]:8.1f}")
    print(f"geometric mean {statistics.geometric_mean(ratios):.1f} (target 6), least {min(ratios):.1f} (target 2.5)")
    report["peers"] = {"duckdb": duckdb.__version__, "polars": polars.__version__}
    args.report.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
