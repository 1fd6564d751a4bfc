"""Times DuckDB and Polars on what the Rust benchmarks have left, with the same warm-up and repeats."""

import argparse
import csv
import json
import shutil
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import polars
import pyarrow
import pyarrow.ipc

from windows.in_polars import QUERIES, PolarsQuery

BENCHES = Path(__file__).parent

# As SQL for DuckDB, and for Polars.
Query = tuple[str, PolarsQuery]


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


def read_export(folder: Path) -> Any:
    files = sorted(folder.glob("*.arrow"))
    return pyarrow.concat_tables(pyarrow.ipc.open_file(pyarrow.memory_map(str(file))).read_all() for file in files)


class Peers:
    """Each engine has its own form of the exported table, which is made outside the timing."""

    def __init__(self, table: Path) -> None:
        exported = read_export(table)
        self.database = duckdb.connect()
        self.database.register("exported", exported)
        self.database.execute("CREATE TABLE lineitem AS FROM exported")
        self.frame = polars.DataFrame(exported).rechunk()

    def in_duckdb(self, query: str) -> object:
        """EXPLAIN ANALYZE makes every row and drops it, as the streamed runs of the plugin do."""
        return self.database.execute(f"EXPLAIN ANALYZE {query}").fetchall()

    def compare(self, report_file: Path, queries: dict[str, Query], mean_target: float, least_target: float) -> None:
        report, ratios = json.loads(report_file.read_text()), []
        repeats = report["repeats"]
        print("query   duckdb   polars      gpu  faster peer / gpu")
        for result in (result for result in report["results"] if result["name"] in queries):
            if result["rows"] != self.frame.height:
                raise SystemExit("the report is of another table")
            sql, with_polars = queries[result["name"]]
            in_polars = partial(checked, with_polars, self.frame, result.get("result_rows", result["rows"]))
            duckdb_ms = result["duckdb_ms"] = median_ms(partial(self.in_duckdb, sql), repeats)
            polars_ms = result["polars_ms"] = median_ms(in_polars, repeats)
            ratios.append(min(duckdb_ms, polars_ms) / result["gpu_ms"])
            print(f"{result['name']:5} {duckdb_ms:8.0f} {polars_ms:8.0f} {result['gpu_ms']:8.1f} {ratios[-1]:8.1f}")
        mean, least = statistics.geometric_mean(ratios), min(ratios)
        print(f"geometric mean {mean:.1f} (target {mean_target}), least {least:.1f} (target {least_target})")
        report["peers"] = {"duckdb": duckdb.__version__, "polars": polars.__version__}
        report_file.write_text(json.dumps(report, indent=2) + "\n")


def checked(query: PolarsQuery, frame: polars.DataFrame, rows: int) -> polars.DataFrame:
    result = query(frame.lazy()).collect()
    if result.height != rows:
        raise SystemExit(f"Polars has returned {result.height} rows, and not {rows}")
    return result


def read_tsv(path: Path) -> list[dict[str, str]]:
    with path.open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def sort_query(workload: dict[str, str]) -> Query:
    keys = workload["keys"].split(",")
    columns = [key.removesuffix(" DESC") for key in keys] + (workload["payload"] or "").replace(",", " ").split()
    return (
        f"SELECT {', '.join(columns)} FROM lineitem ORDER BY {', '.join(keys)}",
        lambda t: t.select(columns).sort(columns[: len(keys)], descending=[key.endswith(" DESC") for key in keys]),
    )


def copy_in_duckdb(folder: Path, order: str, job: dict[str, Any], repeats: int) -> dict[str, float]:
    """The last run's files stay in the job's folder."""
    output, (codec, _, level) = folder / f"{job['name']}_duckdb", job["codec"].removesuffix(")").partition("(")
    options = ["FORMAT parquet", f"COMPRESSION {codec}", *([f"COMPRESSION_LEVEL {level}"] if level else [])]
    options += [f"PARTITION_BY ({job['partitioned_by']})"] if job["partitioned_by"] else []
    sql = f"COPY (SELECT {job['columns']} FROM read_parquet($input) ORDER BY {order}) TO $output ({', '.join(options)})"
    target = output if job["partitioned_by"] else output / "sorted.parquet"
    times = []
    for _ in range(repeats):
        shutil.rmtree(output, ignore_errors=True)
        output.mkdir()
        start = time.perf_counter()
        duckdb.execute(sql, {"input": str(folder / "input.parquet"), "output": str(target)})
        times.append(1e3 * (time.perf_counter() - start))
    bytes_written = sum(file.stat().st_size for file in output.rglob("*.parquet"))
    return {"ms": statistics.median_high(times), "bytes": bytes_written}


def digest(output: Path) -> object:
    """Of all rows, each with its partition and its place in its file."""
    sql = "SELECT count(*), bit_xor(hash(t)) FROM read_parquet(?, file_row_number = true, hive_partitioning = true) t"
    return duckdb.execute(sql, [[str(file) for file in output.rglob("*.parquet")]]).fetchone()


def parquet(folder: Path) -> None:
    report = json.loads((folder / "report.json").read_text())
    copy_in_duckdb(folder, report["order"], report["warm_up"], repeats=1)
    print("job    duckdb       MB      gpu  duckdb / gpu (target 4)  same rows as")
    for job in report["results"]:
        theirs = job["duckdb"] = copy_in_duckdb(folder, report["order"], job, report["repeats"])
        ours, ratio = digest(folder / f"{job['name']}_gpu"), theirs["ms"] / job["gpu"]["ms"]
        others = [side for side in ("stock", "duckdb") if side in job]
        job["same_rows_as"] = [side for side in others if digest(folder / f"{job['name']}_{side}") == ours]
        figures = f"{theirs['ms']:8.0f} {theirs['bytes'] / 1e6:8.1f} {job['gpu']['ms']:8.0f} {ratio:13.1f}"
        print(f"{job['name']:4} {figures} {'':11} {', '.join(job['same_rows_as'])}")
        # DuckDB does not promise to keep the order within a partition.
        if set(others) - set(job["same_rows_as"]) - ({"duckdb"} if job["partitioned_by"] else set()):
            raise SystemExit("the sorted files differ")
    report["peers"] = {"duckdb": duckdb.__version__}
    (folder / "report.json").write_text(json.dumps(report, indent=2) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = parser.add_subparsers(dest="job", required=True)
    for job, bench in (("sorts", "tpch_sort"), ("windows", "windows")):
        of_queries = jobs.add_parser(job, help=f"the queries of `{bench}`, whose times are added to the report")
        of_queries.add_argument("table", type=Path, help=f"the folder of `{bench} --export`")
        of_queries.add_argument("report", type=Path, help="the JSON of the same run")
    of_parquet = jobs.add_parser("parquet", help="the jobs of `parquet`, whose times are added to the report")
    of_parquet.add_argument("folder", type=Path, help="the folder of `parquet --folder`")
    args = parser.parse_args()
    if args.job == "sorts":
        sorts = {row["name"]: sort_query(row) for row in read_tsv(BENCHES / "support" / "workloads.tsv")}
        Peers(args.table).compare(args.report, sorts, mean_target=6, least_target=2.5)
    elif args.job == "windows":
        rows = read_tsv(BENCHES / "windows" / "queries.tsv")
        windows = {row["name"]: (row["sql"], QUERIES[row["name"]]) for row in rows}
        Peers(args.table).compare(args.report, windows, mean_target=12, least_target=5)
    else:
        parquet(args.folder)


if __name__ == "__main__":
    main()
