"""TPC-H's 22 queries through the shell, with and without the plugin."""

import json
import re
import statistics
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from measuring import BENCHES, Row, Setup, note

TABLES = ["customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier"]
FOOTER = re.compile(r"^\d+ row\(s\) fetched.*\nElapsed ([\d.]+) seconds\.\n", re.MULTILINE)


@dataclass
class Answer:
    rows: list[str]
    seconds: float


def run(shell: Path, statements: list[str]) -> list[Answer]:
    """All in one process, whose GPU a first large sort has started."""
    warm_up = "SELECT value FROM range(50000000) ORDER BY value % 1000003 OFFSET 50000000"
    command = [str(shell), "--format", "csv", "--maxrows", "inf", "-c", warm_up, *statements]
    parts = FOOTER.split(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout)
    return [Answer(rows.split("\n"), float(seconds)) for rows, seconds in zip(parts[2::2], parts[3::2])]


def enable(is_on: bool) -> str:
    return f"SET gpu_sort.enabled = {is_on}"


def query_folder() -> Path:
    """DataFusion's own copy of the queries, in the crate that the sqllogictest runner depends on."""
    metadata = subprocess.check_output(["cargo", "metadata", "--format-version=1"], cwd=BENCHES)
    crate = next(crate for crate in json.loads(metadata)["packages"] if crate["name"] == "datafusion-sqllogictest")
    return Path(crate["manifest_path"]).parent / "test_files" / "tpch" / "answers"


def read_query(folder: Path, number: int) -> str:
    record = re.split(r"^query \w+\n", (folder / f"q{number}.slt.part").read_text(), flags=re.MULTILINE)[1]
    return record.split("\n----")[0].strip().removesuffix(";")


def total_times(setup: Setup, *, prefer_hash_join: bool) -> Row:
    statements = [f"CREATE TABLE {table} AS SELECT * FROM tpch('{table}', {setup.scale})" for table in TABLES]
    statements.append(f"SET datafusion.optimizer.prefer_hash_join = {prefer_hash_join}")
    # Whichever runs second finds the heap as the first left it, so they take turns.
    turns = [is_on != bool(pair % 2) for pair in range(setup.runs) for is_on in (False, True)]
    folder = setup.prebuilt / "tpch" if setup.prebuilt else query_folder()
    queries = [read_query(folder, number) for number in range(1, 23)]
    script = [statement for query in queries for is_on in turns for statement in (enable(is_on), query)]
    answers = iter(run(setup.shell(), statements + script)[len(statements) + 1 :: 2])

    totals = [0.0, 0.0]
    for number in range(1, 23):
        runs = [(is_on, next(answers)) for is_on in turns]
        # Rows that tie may come in any order.
        if any(sorted(answer.rows) != sorted(runs[0][1].rows) for _, answer in runs):
            raise SystemExit(f"the answers to q{number} differ")
        stock, gpu = (1e3 * statistics.median_low(a.seconds for on, a in runs if on == side) for side in (False, True))
        totals = [totals[0] + stock, totals[1] + gpu]
        note(f"q{number:<4} {stock:9.0f} {gpu:9.0f}")
    return {"Stock": totals[0], "With the plugin": totals[1]}


def beside_stock(setup: Setup) -> Iterator[Row]:
    yield {"Joins": "Hash joins, the default", **total_times(setup, prefer_hash_join=True)}
    yield {"Joins": "Sort-merge joins", **total_times(setup, prefer_hash_join=False)}
