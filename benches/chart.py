"""Draws the reports of `tpch_sort`, `windows` and `parquet`, with the peers' times, as one SVG chart."""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

JOBS = {"tpch.json": "{} sorts", "windows.json": "{} window queries", "parquet.json": "{} sorted Parquet writes"}
SIDES = {"gpu": "This plugin", "duckdb": "DuckDB", "polars": "Polars", "stock": "Stock DataFusion"}


def seconds(result: dict[str, Any], side: str) -> float | None:
    milliseconds = result[side]["ms"] if side in result else result.get(f"{side}_ms")
    return milliseconds / 1000 if milliseconds else None


def draw(axes: Axes, title: str, results: list[dict[str, Any]]) -> None:
    """A side is left out unless it has run every query."""
    for row, side in enumerate(SIDES):
        times = [time for result in results if (time := seconds(result, side))]
        if len(times) == len(results):
            bar = axes.barh(row, geometric_mean(times), color="#009e73" if side == "gpu" else "#9aa0a6")
            axes.bar_label(bar, fmt="{:.2f} s", padding=3)
        else:
            axes.annotate("not in this run", (0, row), (3, 0), textcoords="offset points", va="center", color="#777777")
    axes.set_title(title.format(len(results)), loc="left", fontsize="medium", fontweight="bold")
    axes.set_yticks(range(len(SIDES)), SIDES.values())
    axes.set(xticks=[], xmargin=0.4, ylim=(len(SIDES) - 0.4, -0.6))
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", type=Path, help=f"the folder of {', '.join(JOBS)}")
    parser.add_argument("chart", type=Path)
    args = parser.parse_args()
    reports = [json.loads((args.reports / name).read_text()) for name in JOBS]

    # Text stays text, and the same reports give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chart"})
    figure = Figure(figsize=(9, 2.3), layout="constrained")
    for axes, title, report in zip(figure.subplots(ncols=len(JOBS), sharey=True), JOBS.values(), reports, strict=True):
        draw(axes, title, report["results"])
    rows, device = reports[0]["results"][0]["rows"], reports[0]["device"]
    caption = f"Geometric means over {rows / 1e6:.0f} million rows of TPC-H lineitem, {device}"
    figure.supxlabel(caption, fontsize="small")
    figure.savefig(args.chart, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
