"""Times TPC-H's 22 queries through the shell, with and without the plugin."""

import argparse
import json
import re
import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path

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
    metadata = subprocess.check_output(["cargo", "metadata", "--format-version=1"], cwd=Path(__file__).parent)
    crate = next(crate for crate in json.loads(metadata)["packages"] if crate["name"] == "datafusion-sqllogictest")
    return Path(crate["manifest_path"]).parent / "test_files" / "tpch" / "answers"


def read_query(folder: Path, number: int) -> str:
    record = re.split(r"^query \w+\n", (folder / f"q{number}.slt.part").read_text(), flags=re.MULTILINE)[1]
    return record.split("\n----")[0].strip().removesuffix(";")


def tpch(shell: Path, scale: float, folder: Path, repeats: int, prefer_hash_join: bool) -> None:
    setup = [f"CREATE TABLE {table} AS SELECT * FROM tpch('{table}', {scale})" for table in TABLES]
    setup.append(f"SET datafusion.optimizer.prefer_hash_join = {prefer_hash_join}")
    # Whichever runs second finds the heap as the first left it, so they take turns. The first pair warms up.
    turns = [is_on != bool(pair % 2) for pair in range(repeats + 1) for is_on in (False, True)]
    queries = [read_query(folder, number) for number in range(1, 23)]
    explained = [[enable(True), f"EXPLAIN ANALYZE {query}"] for query in queries]
    timed = [[statement for is_on in turns for statement in (enable(is_on), query)] for query in queries]
    script = [statement for explain, runs in zip(explained, timed) for statement in explain + runs]
    answers = iter(run(shell, setup + script)[len(setup) + 1 :: 2])

    print(f"prefer_hash_join = {prefer_hash_join}\nquery  stock ms    gpu ms   ratio  on the GPU")
    totals = [0.0, 0.0]
    for number in range(1, 23):
        used_gpu = re.search(r"gpu_rows=[1-9]", "".join(next(answers).rows)) is not None
        runs = [(is_on, next(answers)) for is_on in turns]
        # Rows that tie may come in any order.
        if any(sorted(answer.rows) != sorted(runs[0][1].rows) for _, answer in runs):
            raise SystemExit(f"the answers to q{number} differ")
        stock, gpu = (1e3 * statistics.median(a.seconds for on, a in runs[2:] if on == side) for side in (False, True))
        totals = [totals[0] + stock, totals[1] + gpu]
        print(f"q{number:<4} {stock:9.0f} {gpu:9.0f} {gpu / stock:7.2f}  {used_gpu}")
    print(f"total {totals[0]:9.0f} {totals[1]:9.0f} {totals[1] / totals[0]:7.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shell", type=Path, help="a release build of datafusion-gpu-cli")
    parser.add_argument("--parts", nargs="+", choices=["hash", "merge"], default=["hash", "merge"])
    parser.add_argument("--scale", type=float, default=10)
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each TPC-H query; the median counts")
    parser.add_argument("--queries", type=Path, help="the folder of q1.slt.part and so on (default: found by cargo)")
    args = parser.parse_args()
    for part in args.parts:
        tpch(args.shell, args.scale, args.queries or query_folder(), args.repeats, part == "hash")


if __name__ == "__main__":
    main()
