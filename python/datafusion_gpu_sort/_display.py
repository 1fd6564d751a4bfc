"""A result's first and last rows, for a terminal and for a notebook."""

import html
import shutil
import sys
import threading
import unicodedata

from . import _native

ROWS_AT_EACH_END = 5
MAX_CELL_CHARACTERS = 32
MAX_HTML_COLUMNS = 50
GAP = "…"


def _cell(text: str | None) -> str:
    """Characters that would move the cursor are shown escaped."""
    shown = "".join(
        c if c.isprintable() else repr(c)[1:-1] for c in ("null" if text is None else text[: MAX_CELL_CHARACTERS + 1])
    )
    return shown if len(shown) <= MAX_CELL_CHARACTERS else shown[: MAX_CELL_CHARACTERS - 1] + GAP


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def _columns(data: _native.Data) -> list[list[str]]:
    """Each has its name, its type, and then its cells."""
    rows, header = data.rows(), data.columns()
    shown: list[int | None] = list(range(min(rows, 2 * ROWS_AT_EACH_END)))
    if rows > len(shown):
        shown = [*range(ROWS_AT_EACH_END), None, *range(rows - ROWS_AT_EACH_END, rows)]
    lines = [[GAP] * len(header) if row is None else data.row_text(row) for row in shown]
    return [
        [_cell(text) for text in (*header[index], *(line[index] for line in lines))] for index in range(len(header))
    ]


def _shape(data: _native.Data) -> str:
    rows, columns = data.rows(), len(data.columns())
    return f"{rows:,} row{'s' * (rows != 1)} × {columns:,} column{'s' * (columns != 1)}"


def _plans(data: _native.Data) -> str | None:
    """The whole result of an `EXPLAIN`, which is of no use when cut short."""
    if [name for name, _ in data.columns()] != ["plan_type", "plan"]:
        return None
    return "\n\n".join("{}:\n{}".format(*data.row_text(row)) for row in range(data.rows()))


def as_text(data: _native.Data) -> str:
    if plans := _plans(data):
        return plans
    padded: list[list[str]] = []
    room = shutil.get_terminal_size().columns - len(GAP)
    for column in _columns(data):
        width = max(map(_width, column))
        room -= width + 2
        if room < 0 and padded:
            padded.append([GAP] * (len(column) + 1))
            break
        cells = [cell + " " * (width - _width(cell)) for cell in column]
        padded.append([*cells[:2], "─" * width, *cells[2:]])
    return "\n".join([*("  ".join(line).rstrip() for line in zip(*padded)), _shape(data)])


def as_html(data: _native.Data) -> str:
    if plans := _plans(data):
        return f"<pre>{html.escape(plans)}</pre>"
    columns = _columns(data)
    if len(columns) > MAX_HTML_COLUMNS:
        columns[MAX_HTML_COLUMNS:] = [[GAP] * len(columns[0])]

    def row(tag: str, cells: tuple[str, ...]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    lines = list(zip(*columns))
    head, body = "".join(row("th", line) for line in lines[:2]), "".join(row("td", line) for line in lines[2:])
    return f"<table><thead>{head}</thead><tbody>{body}</tbody></table><p>{_shape(data)}</p>"


def may_draw_progress() -> bool:
    """Only the main thread does, since the lines of several would overwrite each other."""
    return threading.current_thread() is threading.main_thread() and sys.stderr is not None and sys.stderr.isatty()
