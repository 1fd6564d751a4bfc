"""Times whole jobs that start from the Parquet file of `lineitem`."""

import argparse
import math
import re
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

import duckdb
import polars
import pyarrow.parquet

import datafusion_gpu_sort as gpu
import file_jobs_in_polars
import windows.in_polars
from peers import BENCHES, median_ms, read_tsv

# By a job's first letter: the geometric mean and the least of the faster peer's time over ours.
TARGETS = {"f": (7, 3.5), "w": (12, 5), "p": (5, 4), "e": (10, 5), "a": (8, 2.5)}
SMALL_FILES = 2000
CODECS: dict[str, Literal["zstd", "snappy"]] = {"zstd": "zstd", "snappy": "snappy"}


def sql_string(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"


def session_over(lineitem: Path, options: list[str], *, reader: bool) -> gpu.Session:
    settings = dict(option.split("=", 1) for option in [*options, f"gpu_sort.parquet_reader={reader}"])
    session = gpu.Session(settings, progress=False)
    session.register_file("lineitem", lineitem, format="parquet")
    return session


class Job:
    """A query whose rows end in a PyArrow table or Polars' own frame, or in a file."""

    def __init__(self, row: dict[str, str], folder: Path) -> None:
        self.name, self.query, self.codec = row["name"], row["sql"], CODECS.get(row.get("result", ""))
        # DuckDB has these two names only for windows.
        self.duckdb_query = self.query if " OVER " in self.query else re.sub(r"(first|last)_value", r"\1", self.query)
        self.ours_file, self.peer_file = folder / "ours.parquet", folder / "peer.parquet"

    def our_statement(self) -> str:
        codec = "zstd(3)" if self.codec == "zstd" else self.codec
        copy = f"COPY ({self.query}) TO {sql_string(self.ours_file)} OPTIONS ('format.compression' '{codec}')"
        return copy if self.codec else self.query

    def duckdb_copy(self) -> str:
        return f"COPY ({self.duckdb_query}) TO {sql_string(self.peer_file)} (COMPRESSION {self.codec})"

    def ours(self, session: gpu.Session) -> Any:
        return session.sql(self.our_statement()).to_arrow()

    def in_duckdb(self, database: duckdb.DuckDBPyConnection) -> Any:
        return database.execute(self.duckdb_copy()) if self.codec else database.sql(self.duckdb_query).to_arrow_table()

    def in_polars(self, lineitem: Path) -> Any:
        rows = (file_jobs_in_polars.QUERIES | windows.in_polars.QUERIES)[self.name](polars.scan_parquet(lineitem))
        return rows.sink_parquet(self.peer_file, compression=self.codec) if self.codec else rows.collect()

    def check(self, session: gpu.Session, database: duckdb.DuckDBPyConnection) -> None:
        """Compares the number of rows, a sum of the hashes of whole rows, and the sum of each float column."""
        result = self.ours(session)
        ours = database.read_parquet(str(self.ours_file)) if self.codec else database.from_arrow(result)
        theirs = database.sql(self.duckdb_query)
        columns = {f'CAST("{name}" AS {kind})': kind == "DOUBLE" for name, kind in zip(theirs.columns, theirs.types)}
        exact = ", ".join(column for column, is_float in columns.items() if not is_float)
        sums = "".join(f", fsum({column})" for column, is_float in columns.items() if is_float)
        a, b = (rows.aggregate(f"count(*), sum(hash({exact})){sums}").fetchall()[0] for rows in (ours, theirs))
        if a[:2] != b[:2] or not all(math.isclose(x, y, rel_tol=1e-6) for x, y in zip(a[2:], b[2:])):
            raise SystemExit(f"the rows of {self.name} differ from DuckDB's")


def chosen_jobs(args: argparse.Namespace, folder: Path, usual: list[str] | None = None) -> list[Job]:
    rows = read_tsv(BENCHES / "support" / "file_jobs.tsv") + read_tsv(BENCHES / "windows" / "queries.tsv")
    names = args.jobs or usual
    return [Job(row, folder) for row in rows if names is None or row["name"] in names]


def read_ms(job: Job, session: gpu.Session) -> tuple[float, bool]:
    """The lowest operator's `upload_time`, and whether the device has decoded its input."""
    plan = session.sql(f"EXPLAIN ANALYZE {job.our_statement()}").to_arrow()["plan"][0].as_py()
    amount, unit = re.findall(r"upload_time=([\d.]+)(\w+)", plan)[-1]
    return float(amount) * {"s": 1e3, "ms": 1, "µs": 1e-3, "ns": 1e-6}[unit], "gpu_decoded_pages" in plan


def time_both_readers(job: Job, sessions: list[gpu.Session], repeats: int) -> tuple[float, str]:
    """Our time, and a line with the time of its read and that with DataFusion's reader."""
    ours, by_cores = (median_ms(partial(job.ours, session), repeats) for session in sessions)
    reads, on_device = zip(*(read_ms(job, sessions[0]) for _ in range(repeats)))
    where = "GPU" if all(on_device) else "CPU"
    return ours, f"{ours:8.0f} {statistics.median_high(reads):8.0f} {where} {by_cores:11.0f}"


def beside_peers(args: argparse.Namespace, folder: Path) -> None:
    sessions = [session_over(args.lineitem, args.set, reader=reader) for reader in (True, False)]
    database = duckdb.connect()
    database.execute("SET enable_progress_bar = false")
    database.read_parquet(str(args.lineitem)).create_view("lineitem")
    ratios = defaultdict(list)
    print("job      ours     read     reader off   duckdb   polars  faster peer / ours")
    for job in chosen_jobs(args, folder):
        ours, line = time_both_readers(job, sessions, args.repeats)
        if not args.skip_peers:
            peers = [partial(job.in_duckdb, database), partial(job.in_polars, args.lineitem)]
            times = [median_ms(peer, args.repeats) for peer in peers]
            job.check(sessions[0], database)
            ratios[job.name[0]].append(min(times) / ours)
            line += f" {times[0]:8.0f} {times[1]:8.0f} {min(times) / ours:8.1f}"
        print(f"{job.name:4} {line}", flush=True)
    for letter, of_group in ratios.items():
        figures = f"geometric mean {statistics.geometric_mean(of_group):.1f}, least {min(of_group):.1f}"
        print(f"{letter}: {figures}, targets {TARGETS.get(letter)}")


def write_small_files(table: Any, folder: Path) -> None:
    folder.mkdir()
    rows = math.ceil(len(table) / SMALL_FILES)
    for start in range(0, len(table), rows):
        pyarrow.parquet.write_table(table.slice(start, rows), folder / f"{start:012}.parquet")


def of_each_writer(args: argparse.Namespace, folder: Path) -> None:
    table = pyarrow.parquet.read_table(args.lineitem)
    writers: dict[str, Callable[[Path], object]] = {
        "as given": lambda path: path.symlink_to(args.lineitem.resolve()),
        "PyArrow": lambda path: pyarrow.parquet.write_table(table, path),
        "Polars": lambda path: polars.scan_parquet(args.lineitem).sink_parquet(path),
        "DuckDB": lambda path: duckdb.read_parquet(str(args.lineitem)).write_parquet(str(path)),
        f"{SMALL_FILES} files": partial(write_small_files, table),
    }
    print("job  writer         ours     read     reader off")
    for index, (writer, write) in enumerate(writers.items()):
        path = folder / f"lineitem_{index}"
        write(path)
        sessions = [session_over(path, args.set, reader=reader) for reader in (True, False)]
        for job in chosen_jobs(args, folder, usual=["f05"]):
            print(f"{job.name:4} {writer:10} {time_both_readers(job, sessions, args.repeats)[1]}", flush=True)


def in_fresh_processes(args: argparse.Namespace, folder: Path) -> None:
    """By the wall clock. DuckDB's time includes the start of Python."""
    view = f"CREATE VIEW lineitem AS SELECT * FROM {sql_string(args.lineitem)}"
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    print("job     shell   duckdb")
    for job in chosen_jobs(args, folder, usual=["p1", "p3"]):
        ours = [args.shell, "-q", "-c", view, job.our_statement()]
        theirs = [
            sys.executable,
            "-c",
            "import duckdb, sys; duckdb.execute(sys.argv[1])",
            f"{view}; {job.duckdb_copy()}",
        ]
        times = [median_ms(partial(run, command), args.repeats) for command in (ours, theirs)]
        print(f"{job.name:4} {times[0]:8.0f} {times[1]:8.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lineitem", type=Path, help="the file that `tpchgen-cli` writes")
    parser.add_argument("--folder", type=Path, default=Path("/dev/shm"), help="where files are written")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each side, after one that warms it up")
    parser.add_argument("--jobs", nargs="+", help="run only these, such as f01 w03 p1 e2")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="options of our sessions")
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--skip-peers", action="store_true", help="leave out DuckDB and Polars")
    what.add_argument("--writers", action="store_true", help="read the table as each writer stores it")
    what.add_argument("--shell", type=Path, help="time this `datafusion-gpu-cli`, in a fresh process for each run")
    args = parser.parse_args()
    print(gpu.gpu_info())
    benchmark = in_fresh_processes if args.shell else of_each_writer if args.writers else beside_peers
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        benchmark(args, Path(folder))


if __name__ == "__main__":
    main()
