"""One call for one job, under the default options."""

import functools
import os
from collections.abc import Mapping

from ._arguments import ArrowData, Columns, Flags, OptionValue, PathLike
from ._results import Result
from ._session import Session


@functools.cache
def _session_of(process: int) -> Session:
    """A child of `fork` cannot use its parent's."""
    return Session()


def sort(
    data: ArrowData,
    by: Columns | None = None,
    *,
    descending: Flags = False,
    nulls_last: Flags = True,
    limit: int | None = None,
) -> Result:
    """The rows of `data` in order. Rows that tie keep theirs.

    Args:
        data: A table or an array: anything with `__arrow_c_stream__` or `__arrow_c_array__`.
        by: The name of a column, or several. An array, or a table of one column, needs none.
        descending: For all keys, or one value for each.
        nulls_last: The same. It holds in both directions.
        limit: Return only so many of the first rows.

    Strings compare as bytes, and an ordered categorical by the order of its categories. NaN is above every number.
    """
    return _session_of(os.getpid()).sort(data, by, descending=descending, nulls_last=nulls_last, limit=limit)


def argsort(
    data: ArrowData,
    by: Columns | None = None,
    *,
    descending: Flags = False,
    nulls_last: Flags = True,
    limit: int | None = None,
) -> Result:
    """The numbers of the rows that `sort` would return, from 0, as an array of uint64."""
    return _session_of(os.getpid()).argsort(data, by, descending=descending, nulls_last=nulls_last, limit=limit)


def sql(query: str, /, **tables: ArrowData | PathLike) -> Result:
    """Runs one statement of DataFusion's SQL. Each keyword names a table, which is data or the path of a file.

    Sorts, windows and a sorted `COPY` to Parquet run on the GPU.
    """
    session = Session()
    for name, table in tables.items():
        if isinstance(table, str | os.PathLike):
            session.register_file(name, table)
        else:
            session.register(name, table)
    return session.sql(query)


def write_parquet(
    data: ArrowData | PathLike,
    path: PathLike,
    *,
    order_by: Columns,
    descending: Flags = False,
    nulls_last: Flags = True,
    partition_by: Columns = (),
    compression: str | None = None,
    options: Mapping[str, OptionValue] | None = None,
) -> int:
    """Writes rows to Parquet in order, and returns their number. Rows that tie may come in any order.

    Args:
        data: A table, or the path of a Parquet file or folder, which may be larger than memory.
        path: A file. If it is a folder or ends in a slash, it gets files with disjoint, ascending key ranges.
        order_by: The keys, as for `sort`. So are `descending` and `nulls_last`.
        partition_by: Columns whose values each get a folder with a sorted file, as `name=value`.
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
        compression=compression,
        options=options,
    )
