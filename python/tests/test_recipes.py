"""The recipes with which docs/python.md and docs/as-of-joins.md open, as they stand there."""

import re
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = (DOCS / "python.md").read_text()


def test_the_recipes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for day, device, time in [(1, "b", 12), (1, "a", 11), (2, "a", 25), (2, "a", 21)]:
        Path(f"events/day={day}").mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"device": [device], "time": [time]}), f"events/day={day}/{time}.parquet")
    names = {
        "trips": pd.DataFrame({"driver": ["x", "y", "x"], "start": [3, 2, 1], "fare": [30, 20, 10]}, index=[7, 8, 9])
    }
    recipes = MANUAL.split("## Recipes")[1].split("\n## ")[0]
    for code in re.findall(r"```python\n(.*?)```", recipes, re.DOTALL):
        exec(code, names)  # noqa: S102

    files = sorted(Path("events").rglob("*.parquet"))
    assert [pq.ParquetFile(file).read()["time"].to_pylist() for file in files] == [[11, 12], [21, 25]]
    assert names["latest"].sort("device").rows() == [("a", 25, 2), ("b", 12, 1)]
    assert names["trips"]["earned"].to_dict() == {7: 40, 8: 20, 9: 10}


def test_the_as_of_join():
    names = {}
    exec(re.search(r"```python\n(.*?)```", (DOCS / "as-of-joins.md").read_text(), re.DOTALL)[1], names)  # noqa: S102
    assert names["priced"].to_arrow()["bid"].to_pylist() == [11, None, 10]
