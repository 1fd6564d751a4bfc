"""Draws the JSON of `tpch_sort` and `peers.py` as an SVG chart."""

import argparse
import json
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

# The field, the name, a colour that is distinct for colour-blind readers too, and the marker.
SERIES = [
    ("stock_ms", "Stock DataFusion", "#555555", "s"),
    ("polars_ms", "Polars", "#0072b2", "^"),
    ("duckdb_ms", "DuckDB", "#e69f00", "D"),
    ("gpu_ms", "With this plugin", "#009e73", "o"),
    ("floor_ms", "PCIe link floor", "#000000", "|"),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("chart", type=Path)
    args = parser.parse_args()
    report = json.loads(args.report.read_text())
    results = [result for result in report["results"] if all(result.get(field) for field, *_ in SERIES)]
    if not results:
        raise SystemExit("the report needs the times of stock DataFusion and of the peers")

    # Text stays text, and the same report gives the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chart"})
    figure = Figure(figsize=(8.5, 4.4), layout="constrained")
    axes = figure.subplots()
    names = [result["name"] for result in results]
    for field, label, colour, marker in SERIES:
        times = [result[field] for result in results]
        axes.scatter(times, names, label=label, color=colour, marker=marker, s=170 if marker == "|" else 45, zorder=2)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set_xlabel("Milliseconds, on a log scale (less is better)")
    axes.set_title(f"ORDER BY over {results[0]['rows'] / 1e6:.0f} million rows of TPC-H lineitem, {report['device']}")
    axes.invert_yaxis()
    axes.grid(color="#e4e4e4")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(SERIES), frameon=False, reverse=True)
    figure.savefig(args.chart, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
