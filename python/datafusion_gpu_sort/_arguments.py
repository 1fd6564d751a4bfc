"""Checks what callers pass, and turns it into what the compiled part takes."""

import difflib
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, SupportsIndex


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class ArrowArray(Protocol):
    def __arrow_c_array__(self, requested_schema: Any = None) -> Any: ...


class NumPyArray(Protocol):
    def __array__(self) -> Any: ...


class LazyFrame(Protocol):
    def collect(self) -> Any: ...


class Dataset(Protocol):
    def scanner(self) -> Any: ...


Columns = str | Sequence[str]
Flags = bool | Sequence[bool]
PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]
Input = ArrowStream | ArrowArray | NumPyArray | LazyFrame | Dataset | Mapping[str, Any] | Paths
OptionValue = str | int | float | bool

MAX_NAMES_SHOWN = 20


def paths_of(data: object) -> list[str] | None:
    """None unless `data` is a path, a pattern, a URL, or a list of them."""
    given = list(data) if isinstance(data, list | tuple) and data else [data]
    paths = [os.path.expanduser(path) for path in given if isinstance(path, str | os.PathLike)]
    return paths if len(paths) == len(given) else None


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
    if len(flags) != count:
        raise ValueError(f"{what} has {len(flags)} values for {count} keys")
    return [flag(it, what) for it in flags]


def flag(given: object, what: str) -> bool:
    # A string such as "false" would count as true.
    if given not in (False, True):
        raise TypeError(f"{what} takes True or False, and not {given!r}")
    return bool(given)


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


def target_url(path: PathLike, *, is_folder: bool) -> str:
    """In a URL, no character of the path can be taken for a pattern. That of a folder ends in a slash."""
    text = os.fspath(path)
    if "://" in text:
        is_folder = is_folder or not Path(text.partition("://")[2].partition("/")[2]).suffix
        return text.removesuffix("/") + "/" if is_folder else text
    whole = Path(path).expanduser().resolve()
    is_folder = is_folder or whole.is_dir() or text.endswith(os.sep)
    return whole.as_uri().removesuffix("/") + ("/" if is_folder else "")


def format_options(options: Mapping[str, OptionValue]) -> dict[str, str]:
    """As the `OPTIONS` of a statement arrive in DataFusion."""
    return {name if name.startswith("format.") else f"format.{name}": option_text(it) for name, it in options.items()}
