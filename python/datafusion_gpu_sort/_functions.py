"""One call for one job, under the default options."""

import functools
import os
from collections.abc import Mapping

from ._arguments import Columns, Flags, Input, OptionValue, PathLike
from ._as_of import Strategy, Tolerance
from ._parameters import Parameters
from ._results import Result
from ._session import Mode, Session


@functools.cache
def _session_of(process: int) -> Session:
    """A child of `fork` cannot use its parent's."""
    return Session()


def sort(
    data: Input,
    by: Columns | None = None,
    *,
    descending: Flags = False,
    nulls_last: Flags = True,
    limit: int | None = None,
) -> Result:
    """The rows of `data` in order. Rows that tie keep theirs.

    Args:
        data: A table or an array of any Arrow library, a dict of columns, a NumPy array, or paths of files.
        by: The name of a column, or several. An array, or a table of one column, needs none.
        descending: For all keys, or one value for each.
        nulls_last: The same. It holds in both directions.
        limit: Return only so many of the first rows.

    Strings compare as bytes, and an ordered categorical by the order of its categories.
    NaN is above every number, and `-0.0` ties with `0.0`.
    """
    return _session_of(os.getpid()).sort(data, by, descending=descending, nulls_last=nulls_last, limit=limit)


def argsort(
    data: Input,
    by: Columns | None = None,
    *,
    descending: Flags = False,
    nulls_last: Flags = True,
    limit: int | None = None,
) -> Result:
    """The numbers of the rows that `sort` would return, from 0, as an array of uint64."""
    return _session_of(os.getpid()).argsort(data, by, descending=descending, nulls_last=nulls_last, limit=limit)


def join_asof(
    left: Input,
    right: Input,
    *,
    on: str | None = None,
    by: Columns | None = None,
    strategy: Strategy = "backward",
    tolerance: Tolerance | None = None,
    allow_exact_matches: bool = True,
    suffix: str = "_right",
    left_on: str | None = None,
    right_on: str | None = None,
    left_by: Columns | None = None,
    right_by: Columns | None = None,
) -> Result:
    """The rows of `left` in their order, each with the columns of the row of `right` that is closest in time, or with nulls.

    Args:
        left, right: Data or paths, as for `sort`. Neither needs to be sorted.
        on: The column of times: numbers, dates or timestamps. `left_on` and `right_on` are for names that differ.
        by: Columns that must be equal, or `left_by` and `right_by`.
        strategy: "backward" takes the latest row that is not later, "forward" the earliest that is not earlier, and
            "nearest" the closer of those two, or the earlier if they are equally close.
        tolerance: The greatest distance of a match, as a number or a `timedelta`.
        allow_exact_matches: Whether a row of the very same time matches.
        suffix: Is added to a right column's name if `left` has that name too.

    Of right rows that tie, the last wins going backward, and the first going forward. A null matches nothing.
    """
    return _session_of(os.getpid()).join_asof(
        left,
        right,
        on=on,
        by=by,
        strategy=strategy,
        tolerance=tolerance,
        allow_exact_matches=allow_exact_matches,
        suffix=suffix,
        left_on=left_on,
        right_on=right_on,
        left_by=left_by,
        right_by=right_by,
    )


def sql(query: str, params: Parameters = None, /, **tables: Input) -> Result:
    """Runs one statement of DataFusion's SQL. Each keyword names a table, which is data or paths of files.

    `params` is a list for `$1`, or a dict for `$name`. Sorts, windows and a sorted `COPY` to Parquet run on the GPU.
    """
    session = Session()
    for name, table in tables.items():
        session.register(name, table)
    return session.sql(query, params)


def write_parquet(
    data: Input,
    path: PathLike,
    *,
    order_by: Columns,
    descending: Flags = False,
    nulls_last: Flags = True,
    partition_by: Columns = (),
    mode: Mode = "error",
    compression: str | None = None,
    options: Mapping[str, OptionValue] | None = None,
) -> int:
    """Writes rows to Parquet in order, and returns their number. Rows that tie may come in any order.

    Args:
        data: A table, or paths of files as for `Session.register_file`, which may be larger than memory.
        path: A file. If it is a folder or ends in a slash, it gets files with disjoint, ascending key ranges.
        order_by: The keys, as for `sort`. So are `descending` and `nulls_last`.
        partition_by: Columns whose values each get a folder with a sorted file, as `name=value`.
        mode: For a folder that has Parquet files. "overwrite" removes them once the new ones are whole, so `data` may
            be that folder. "append" keeps them, and "error" raises `FileExistsError`. A single file is replaced.
        compression: Such as "snappy", "zstd" (the default), "zstd(9)" or "none".
        options: DataFusion's options for Parquet, such as `{"max_row_group_size": 100_000}`.
    """
    return _session_of(os.getpid()).write_parquet(
        data,
        path,
        order_by=order_by,
        descending=descending,
        nulls_last=nulls_last,
        partition_by=partition_by,
        mode=mode,
        compression=compression,
        options=options,
    )
