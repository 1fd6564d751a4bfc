"""Times DuckDB and Polars on what the Rust benchmarks have left, with the same warm-up and repeats."""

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
    """After one run that is not timed."""
    query()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = query()
        times.append(1e3 * (time.perf_counter() - start))
        # Freed outside the timing.
        del result
    return statistics.median_high(times)


def sort_in_duckdb(database: duckdb.DuckDBPyConnection, columns: list[str], keys: list[str]) -> object:
    """EXPLAIN ANALYZE makes every row and drops it, as the streamed runs of the plugin do."""
    query = f"SELECT {', '.join(columns)} FROM lineitem ORDER BY {', '.join(keys)}"
    return database.execute(f"EXPLAIN ANALYZE {query}").fetchall()


def sort_in_polars(frame: polars.DataFrame, columns: list[str], keys: list[str]) -> object:
    return frame.select(columns).sort(columns[: len(keys)], descending=[key.endswith(" DESC") for key in keys])


def sorts(table: Path, report_file: Path) -> None:
    files = sorted(table.glob("*.arrow"))
    exported = pyarrow.concat_tables(pyarrow.ipc.open_file(pyarrow.memory_map(str(f))).read_all() for f in files)
    # Each engine sorts from its own form of the table, which is made outside the timing.
    database = duckdb.connect()
    database.register("exported", exported)
    database.execute("CREATE TABLE lineitem AS FROM exported")
    frame = polars.DataFrame(exported).rechunk()

    with WORKLOADS.open() as file:
        workloads = {row["name"]: row for row in csv.DictReader(file, delimiter="\t")}
    report, ratios = json.loads(report_file.read_text()), []
    repeats = report["repeats"]
    print("query   duckdb   polars      gpu  faster peer / gpu")
    for result in (result for result in report["results"] if result["name"] in workloads):
        if result["rows"] != exported.num_rows:
            raise SystemExit("the report is of another table")
        workload = workloads[result["name"]]
        keys = workload["keys"].split(",")
        columns = [key.removesuffix(" DESC") for key in keys] + (workload["payload"] or "").replace(",", " ").split()
        duckdb_ms = result["duckdb_ms"] = median_ms(partial(sort_in_duckdb, database, columns, keys), repeats)
        polars_ms = result["polars_ms"] = median_ms(partial(sort_in_polars, frame, columns, keys), repeats)
        ratios.append(min(duckdb_ms, polars_ms) / result["gpu_ms"])
        print(f"{result['name']:5} {duckdb_ms:8.0f} {polars_ms:8.0f} {result['gpu_ms']:8.1f} {ratios[-1]:8.1f}")
    print(f"geometric mean {statistics.geometric_mean(ratios):.1f} (target 6), least {min(ratios):.1f} (target 2.5)")
    report["peers"] = {"duckdb": duckdb.__version__, "polars": polars.__version__}
    report_file.write_text(json.dumps(report, indent=2) + "\n")


def copy(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text())
    query = duckdb.read_parquet(str(folder / "input.parquet")).order(job["order"])
    write = partial(query.write_parquet, str(folder / "duckdb.parquet"), compression=job["codec"])
    print(f"COPY with DuckDB {duckdb.__version__}: {median_ms(write, job['repeats']):.0f} ms")

    digest = "SELECT count(*), bit_xor(hash(t)) FROM read_parquet(?, file_row_number = true) t"
    files = [str(folder / f"{name}.parquet") for name in ("gpu", "stock", "duckdb")]
    if len({duckdb.execute(digest, [file]).fetchone() for file in files}) != 1:
        raise SystemExit("the sorted files differ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = parser.add_subparsers(dest="job", required=True)
    of_sorts = jobs.add_parser("sorts", help="the twelve sorts, whose times are added to the report")
    of_sorts.add_argument("table", type=Path, help="the folder of `tpch_sort --export`")
    of_sorts.add_argument("report", type=Path, help="the JSON of the same run")
    of_copy = jobs.add_parser("copy", help="the sorted COPY")
    of_copy.add_argument("folder", type=Path, help="the folder of `plans --copy-folder`")
    args = parser.parse_args()
    if args.job == "sorts":
        sorts(args.table, args.report)
    else:
        copy(args.folder)


if __name__ == "__main__":
    main()
