"""Checks what callers pass, and turns it into what the compiled part takes."""

import difflib
import errno
import operator
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol, SupportsIndex

from . import _native
from ._results import Result


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class ArrowArray(Protocol):
    def __arrow_c_array__(self, requested_schema: Any = None) -> Any: ...


ArrowData = ArrowStream | ArrowArray
Columns = str | Sequence[str]
Flags = bool | Sequence[bool]
PathLike = str | os.PathLike[str]
OptionValue = str | int | float | bool

MAX_NAMES_SHOWN = 20


def read(data: ArrowData, what: str = "data") -> _native.Data:
    if isinstance(data, Result):
        return data._data
    if not (hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__")):
        raise TypeError(
            f"{what} must have __arrow_c_stream__ or __arrow_c_array__, as the tables of PyArrow, Polars, pandas "
            f"and DuckDB do, but it is a {type(data).__name__}"
        )
    return _native.Data(data)


def names_of(columns: Columns, what: str) -> list[str]:
    names = list(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"{what} takes names of columns, and {name!r} is not a string")
    return names


def index_of(name: str, columns: list[str], what: str) -> int:
    if columns.count(name) == 1:
        return columns.index(name)
    if name in columns:
        raise ValueError(f"{what} names {name!r}, and several columns have that name")
    by_lower_case = {column.lower(): column for column in columns}
    if close := difflib.get_close_matches(name.lower(), by_lower_case, n=1):
        raise KeyError(f"{what} names {name!r}, which is no column. Did you mean {by_lower_case[close[0]]!r}?")
    more = " and more" if len(columns) > MAX_NAMES_SHOWN else ""
    raise KeyError(f"{what} names {name!r}, which is none of the columns {columns[:MAX_NAMES_SHOWN]}{more}")


def keys(
    by: Columns | None, descending: Flags, nulls_last: Flags, columns: list[str], what: str
) -> list[tuple[int, bool, bool]]:
    """Each as its column's index and its two flags."""
    if by is None and len(columns) != 1:
        raise ValueError(f"{what} must say which of the {len(columns)} columns to sort by")
    indices = [0] if by is None else [index_of(name, columns, what) for name in names_of(by, what)]
    if not indices:
        raise ValueError(f"{what} names no column")
    return list(
        zip(indices, _flags(descending, len(indices), "descending"), _flags(nulls_last, len(indices), "nulls_last"))
    )


def _flags(given: Flags, count: int, what: str) -> list[bool]:
    flags = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given] * count
    # A string such as "false" would count as true.
    if any(flag not in (False, True) for flag in flags):
        raise TypeError(f"{what} takes True, False or a list of them, and not {given!r}")
    if len(flags) != count:
        raise ValueError(f"{what} has {len(flags)} values for {count} keys")
    return [bool(flag) for flag in flags]


def row_limit(limit: SupportsIndex | None, rows: int) -> int | None:
    """None if it cuts nothing off."""
    if limit is None:
        return None
    if not isinstance(limit, SupportsIndex):
        raise TypeError(f"limit must be a whole number, and not {limit!r}")
    if (count := operator.index(limit)) < 0:
        raise ValueError(f"limit must not be negative, but is {count}")
    return count if count < rows else None


def option_text(value: OptionValue) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def url_of(path: PathLike, *, must_exist: bool, is_folder: bool = False) -> str:
    """In a URL, no character of the path can be taken for a pattern."""
    whole = Path(path).expanduser().resolve()
    if must_exist and not whole.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
    is_folder = is_folder or whole.is_dir() or os.fspath(path).endswith(os.sep)
    return whole.as_uri().removesuffix("/") + ("/" if is_folder else "")


def sql_string(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
