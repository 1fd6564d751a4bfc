"""Times whole jobs that start from the Parquet file of `lineitem`, beside DuckDB."""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import duckdb

import datafusion_gpu_sort as gpu
from peers import BENCHES, median_ms, read_tsv


def sql_string(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"


class Job:
    """A query whose rows end in a PyArrow table, or in a file with zstd."""

    def __init__(self, job: dict[str, str], folder: Path) -> None:
        self.name, self.query, self.writes = job["name"], job["sql"], job["result"] == "file"
        self.ours_file, self.peer_file = folder / "ours.parquet", folder / "peer.parquet"

    def ours(self, session: gpu.Session) -> Any:
        if not self.writes:
            return session.sql(self.query).to_arrow()
        options = "OPTIONS ('format.compression' 'zstd(3)')"
        return session.sql(f"COPY ({self.query}) TO {sql_string(self.ours_file)} {options}")

    def in_duckdb(self, database: duckdb.DuckDBPyConnection) -> Any:
        if not self.writes:
            return database.sql(self.query).to_arrow_table()
        return database.execute(f"COPY ({self.query}) TO {sql_string(self.peer_file)} (COMPRESSION zstd)")

    def check(self, session: gpu.Session, database: duckdb.DuckDBPyConnection) -> None:
        """Compares the number of rows, and a sum of the hashes of whole rows."""
        ours = database.read_parquet(str(self.ours_file)) if self.writes else database.from_arrow(self.ours(session))
        theirs = database.read_parquet(str(self.peer_file)) if self.writes else database.sql(self.query)
        row = ", ".join(f'CAST("{name}" AS {kind})' for name, kind in zip(theirs.columns, theirs.types))
        ours_digest, peer_digest = (rows.aggregate(f"count(*), sum(hash({row}))").fetchall() for rows in (ours, theirs))
        if ours_digest != peer_digest:
            raise SystemExit(f"the rows of {self.name} differ from DuckDB's")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lineitem", type=Path, help="the file that `tpchgen-cli` writes")
    parser.add_argument("--folder", type=Path, default=Path("/dev/shm"), help="where files are written")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each side, after one that warms it up")
    parser.add_argument("--jobs", nargs="+", help="run only these, such as e1 e2")
    args = parser.parse_args()
    print(gpu.gpu_info())
    session, database = gpu.Session(progress=False), duckdb.connect()
    session.register_file("lineitem", args.lineitem)
    database.read_parquet(str(args.lineitem)).create_view("lineitem")

    print("job       gpu   duckdb  duckdb / gpu")
    for row in read_tsv(BENCHES / "support" / "pipelines.tsv"):
        if args.jobs and row["name"] not in args.jobs:
            continue
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            job = Job(row, Path(folder))
            ours = median_ms(partial(job.ours, session), args.repeats)
            theirs = median_ms(partial(job.in_duckdb, database), args.repeats)
            job.check(session, database)
        print(f"{job.name:4} {ours:8.0f} {theirs:8.0f} {theirs / ours:8.1f}", flush=True)


if __name__ == "__main__":
    main()
