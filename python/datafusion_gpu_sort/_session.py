"""Options and tables that last from one call to the next."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from . import _arguments, _native
from ._arguments import ArrowData, Columns, Flags, OptionValue, PathLike, option_text, sql_string
from ._progress import ProgressBar
from ._results import Result, Stream

FileFormat = Literal["parquet", "csv", "json", "arrow"]

FORMATS_BY_SUFFIX: dict[str, FileFormat] = {
    ".parquet": "parquet",
    ".csv": "csv",
    ".tsv": "csv",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".arrow": "arrow",
    ".feather": "arrow",
}


class Session:
    """A DataFusion session with the GPU's operators. Any number of threads may use it at once.

    `options` are `gpu_sort.*` and `datafusion.*` options, such as `{"gpu_sort.device_memory_limit": "8G"}`.
    With `progress`, work that takes over half a second shows a bar if standard error is a terminal.
    """

    def __init__(self, options: Mapping[str, OptionValue] | None = None, *, progress: bool = True) -> None:
        self._native = _native.Session()
        self._shows_progress = progress
        for name, value in (options or {}).items():
            self.set(name, value)

    def set(self, option: str, value: OptionValue) -> None:
        """Changes an option, as SQL's `SET` does. `SHOW ALL` lists them."""
        try:
            self._native.set(option, option_text(value))
        except _native.Error as error:
            raise ValueError(f"cannot set {option} to {value!r}: {error}") from None

    def register(self, name: str, data: ArrowData, *, on_gpu: bool = False) -> None:
        """Makes `data` a table, in place of any that has the name. It is read now, and not copied.

        With `on_gpu`, each column stays on the GPU once a sort, a window or a sorted write has used it.
        """
        self._native.register(name, _arguments.read(data, f"the table {name!r}"), on_gpu)

    def register_file(
        self,
        name: str,
        path: PathLike,
        *,
        format: FileFormat | None = None,
        options: Mapping[str, OptionValue] | None = None,
        on_gpu: bool = False,
    ) -> None:
        """Makes a file, or a folder of files, a table. Each query reads it, unless it is loaded `on_gpu` now.

        `format` follows from the ending of a file's name, and is Parquet for a folder.
        `options` are DataFusion's for that format, such as `{"delimiter": ";"}`.
        """
        url, suffix = _arguments.url_of(path, must_exist=True), Path(path).suffix.lower()
        format = format or ("parquet" if url.endswith("/") else FORMATS_BY_SUFFIX.get(suffix))
        if format not in FORMATS_BY_SUFFIX.values():
            raise ValueError(f"format must be 'parquet', 'csv', 'json' or 'arrow' for {os.fspath(path)!r}")
        given = {**({"delimiter": "\t"} if suffix == ".tsv" and format == "csv" else {}), **(options or {})}
        pairs = ", ".join(f"{sql_string(key)} {sql_string(option_text(value))}" for key, value in given.items())
        table = self._native.quoted_name(name)
        statement = f"CREATE OR REPLACE EXTERNAL TABLE {table} STORED AS {format} LOCATION {sql_string(url)}"
        self.sql(f"{statement} OPTIONS ({pairs})" if pairs else statement)
        if on_gpu:
            self.register(name, self.sql(f"SELECT * FROM {table}"), on_gpu=True)

    def deregister(self, name: str) -> None:
        """Drops a table, and frees what it has on the GPU."""
        if not self._native.deregister(name):
            raise KeyError(f"there is no table {name!r}")

    def sql(self, query: str) -> Result:
        """Runs one statement, and returns all its rows."""
        with ProgressBar(self._shows_progress) as progress:
            return Result(self._native.sql(query, progress))

    def stream(self, query: str) -> Stream:
        """Plans one statement, whose rows are then computed as they are read."""
        with ProgressBar(self._shows_progress) as progress:
            return Stream(self._native.stream(query, progress), self._shows_progress)

    def explain(self, query: str, *, analyze: bool = False) -> str:
        """The plan of a query. With `analyze` the query is run, and `gpu_rows` and `cpu_rows` say where."""
        plans = self.sql(f"EXPLAIN {'ANALYZE ' if analyze else ''}{query}")._data
        return plans.row_text(plans.rows() - 1)[1] or ""

    def sort(
        self,
        data: ArrowData,
        by: Columns | None = None,
        *,
        descending: Flags = False,
        nulls_last: Flags = True,
        limit: int | None = None,
    ) -> Result:
        """As `datafusion_gpu_sort.sort`, under this session's options."""
        return self._sort(data, by, descending, nulls_last, limit, returns_indices=False)

    def argsort(
        self,
        data: ArrowData,
        by: Columns | None = None,
        *,
        descending: Flags = False,
        nulls_last: Flags = True,
        limit: int | None = None,
    ) -> Result:
        """As `datafusion_gpu_sort.argsort`, under this session's options."""
        return self._sort(data, by, descending, nulls_last, limit, returns_indices=True)

    def _sort(
        self,
        data: ArrowData,
        by: Columns | None,
        descending: Flags,
        nulls_last: Flags,
        limit: int | None,
        returns_indices: bool,
    ) -> Result:
        rows = _arguments.read(data)
        keys = _arguments.keys(by, descending, nulls_last, Result(rows).column_names, "by")
        with ProgressBar(self._shows_progress) as progress:
            return Result(
                self._native.sort(rows, keys, _arguments.row_limit(limit, rows.rows()), returns_indices, progress)
            )

    def write_parquet(
        self,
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
        """As `datafusion_gpu_sort.write_parquet`, under this session's options."""
        source: _native.Data | str
        if isinstance(data, str | os.PathLike):
            source = _arguments.url_of(data, must_exist=True)
            columns = self._native.parquet_columns(source)
        else:
            source = _arguments.read(data)
            columns = Result(source).column_names
        keys = _arguments.keys(order_by, descending, nulls_last, columns, "order_by")
        partitions = _arguments.names_of(partition_by, "partition_by")
        for name in partitions:
            _arguments.index_of(name, columns, "partition_by")

        url = _arguments.url_of(path, must_exist=False, is_folder=bool(partitions))
        given = {**(options or {}), **({"compression": _with_level(compression)} if compression else {})}
        of_copy = {f"format.{name}": option_text(value) for name, value in given.items()}
        of_copy["single_file_output"] = option_text(not url.endswith("/"))
        with ProgressBar(self._shows_progress) as progress:
            return self._native.write_parquet(source, url, keys, partitions, of_copy, progress)


def _with_level(codec: str) -> str:
    """DataFusion wants a level where other libraries have a default."""
    return {"zstd": "zstd(3)", "gzip": "gzip(6)", "brotli": "brotli(4)", "none": "uncompressed"}.get(
        codec.lower(), codec
    )
