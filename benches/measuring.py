"""What the benchmarks share: their settings, their data, and the way in which they time."""

import csv
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

BENCHES = Path(__file__).parent

# A line of a report, by the titles of its columns. Times are in ms.
Row = dict[str, Any]
T = TypeVar("T")


@dataclass(frozen=True)
class Setup:
    folder: Path
    scale: float
    runs: int
    only: list[str]
    prebuilt: Path | None

    def wants(self, name: str) -> bool:
        return not self.only or name in self.only

    def lineitem(self) -> Path:
        """The Parquet file of TPC-H's largest table, which is made at its first use."""
        file = self.folder / f"scale_{self.scale:g}" / "lineitem.parquet"
        if not file.exists():
            options = ["-s", str(self.scale), "--tables", "lineitem", "--output-dir", str(file.parent)]
            subprocess.run(["tpchgen-cli", "parquet", *options], check=True)
        return file

    def program(self, name: str, *selection: str) -> Path:
        """`selection` is what Cargo needs to build it."""
        if self.prebuilt:
            return self.prebuilt / name
        build = ["cargo", "build", "--release", "--message-format=json-render-diagnostics", *selection]
        messages = map(json.loads, subprocess.check_output(build, cwd=BENCHES.parent).splitlines())
        return next(Path(it["executable"]) for it in messages if it.get("executable") and it["target"]["name"] == name)

    def shell(self) -> Path:
        return self.program("datafusion-gpu-cli", "--bin=datafusion-gpu-cli", "--features=cli")


def rows_of(program: Path, *arguments: object) -> Iterator[Row]:
    """Of a program that prints one row of JSON to a line."""
    with subprocess.Popen([program, *map(str, arguments)], stdout=subprocess.PIPE) as process:
        yield from map(json.loads, process.stdout or [])
    if process.returncode:
        raise SystemExit(f"{program.name} has failed")


def timed(work: Callable[[], T], runs: int) -> tuple[float, T]:
    """The median time, and the last result. Results are freed outside the timing."""
    times: list[float] = []
    while True:
        start = time.perf_counter()
        result = work()
        times.append(1e3 * (time.perf_counter() - start))
        if len(times) == runs:
            return statistics.median_low(times), result
        del result


def median_ms(work: Callable[[], object], runs: int) -> float:
    return timed(work, runs)[0]


def note(text: str) -> None:
    """For whoever watches the run. It is in no report."""
    print(text, file=sys.stderr, flush=True)


def read_tsv(path: Path) -> list[dict[str, str]]:
    with path.open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def sql_string(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"
