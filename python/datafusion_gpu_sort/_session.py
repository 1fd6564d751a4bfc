"""Options and tables that last from one call to the next."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Literal

from . import _arguments, _as_of, _frames, _native
from ._arguments import Columns, Flags, Input, OptionValue, PathLike, Paths, format_options, option_text
from ._as_of import Strategy, Tolerance
from ._display import may_draw_progress
from ._parameters import Parameters, spell_all
from ._results import Result, Stream

FileFormat = Literal["parquet", "csv", "json", "arrow"]
Mode = Literal["error", "append", "overwrite"]

CSV_REMEDY = (
    'The first line must be the header. For another delimiter, call register_file with options={"delimiter": ";"}'
)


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

    def register(self, name: str, data: Input, *, on_gpu: bool = False) -> None:
        """Makes `data` a table, in place of any that has the name. It is read now, and not copied.

        A path is taken as by `register_file`.
        With `on_gpu`, each column stays on the GPU once a sort, a window or a sorted write has used it.
        """
        if paths := _arguments.paths_of(data):
            self.register_file(name, paths, on_gpu=on_gpu)
        else:
            self._native.register(name, _frames.for_sql(_frames.read(data, f"the table {name!r}")), on_gpu)

    def register_file(
        self,
        name: str,
        path: Paths,
        *,
        format: FileFormat | None = None,
        options: Mapping[str, OptionValue] | None = None,
        on_gpu: bool = False,
    ) -> None:
        """Makes files a table. Each query reads them as they are then, unless they are loaded `on_gpu` now.

        `path` is a file, a folder, a pattern, an `s3://` or `gs://` URL, or a list of them.
        `format` follows from the endings of the files' names.
        `options` are DataFusion's for that format, such as `{"delimiter": ";"}`.
        """
        if not (paths := _arguments.paths_of(path)):
            raise TypeError(f"path must be a path or a list of paths, and not {path!r}")
        needs_ending = not any(it.endswith("/") or os.path.isdir(it) for it in paths)
        with _naming_the_delimiter():
            files = self._native.open(paths, format, format_options(options or {}), needs_ending)
        if on_gpu:
            self._native.register(name, self._native.read(files), True)
        else:
            self._native.register_files(name, files)

    def deregister(self, name: str) -> None:
        """Drops a table, and frees what it has on the GPU."""
        if not self._native.deregister(name):
            raise KeyError(f"there is no table {name!r}")

    def _draws_progress(self) -> bool:
        return self._shows_progress and may_draw_progress()

    def sql(self, query: str, params: Parameters = None) -> Result:
        """Runs one statement, and returns all its rows. `params` is a list for `$1`, or a dict for `$name`."""
        with self._describing_csv_files(query):
            return Result(self._native.sql(query, spell_all(params), self._draws_progress()))

    def stream(self, query: str, params: Parameters = None) -> Stream:
        """Plans one statement, whose rows are then computed as they are read."""
        with self._describing_csv_files(query):
            return Stream(self._native.stream(query, spell_all(params), self._draws_progress()), self._shows_progress)

    def explain(self, query: str, params: Parameters = None, *, analyze: bool = False) -> str:
        """The plan of a query. With `analyze` the query is run, and `gpu_rows` and `cpu_rows` say where."""
        plans = self.sql(f"EXPLAIN {'ANALYZE ' if analyze else ''}{query}", params)._data
        return plans.row_text(plans.rows() - 1)[1] or ""

    @contextlib.contextmanager
    def _describing_csv_files(self, query: str) -> Iterator[None]:
        try:
            yield
        except _native.Error as error:
            raise _native.Error("\n\n".join([str(error), *self._native.describe_csv_files(query)])) from None

    def _open(self, data: Input) -> _native.Files | None:
        """None unless `data` is paths."""
        paths = _arguments.paths_of(data)
        return self._native.open(paths, None, {}, False) if paths else None

    def _read(self, data: Input) -> tuple[Result, _native.Files | None]:
        with _naming_the_delimiter():
            files = self._open(data)
        with _naming_the_delimiter(files):
            return Result(self._native.read(files)) if files else _frames.read(data), files

    def sort(
        self,
        data: Input,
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
        data: Input,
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
        data: Input,
        by: Columns | None,
        descending: Flags,
        nulls_last: Flags,
        limit: int | None,
        returns_indices: bool,
    ) -> Result:
        rows, files = self._read(data)
        with _naming_the_delimiter(files):
            keys = _arguments.keys(by, descending, nulls_last, rows.column_names, "by")
        most = _arguments.row_limit(limit, len(rows))
        ordered = self._native.sort(rows._rows, keys, most, returns_indices, self._draws_progress())
        return Result(ordered, series_name=None if returns_indices else rows._series_name)

    def join_asof(
        self,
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
        """As `datafusion_gpu_sort.join_asof`, under this session's options."""
        (left_rows, left_files), (right_rows, right_files) = self._read(left), self._read(right)
        first, second = left_rows._rows, _frames.for_sql(right_rows)
        columns = Result(first).column_names, Result(second).column_names
        with _naming_the_delimiter(left_files), _naming_the_delimiter(right_files):
            named = (on, left_on, right_on), (by, left_by, right_by)
            arguments = _as_of.arguments(columns, *named, strategy, tolerance, allow_exact_matches, suffix)
        return Result(self._native.join_asof(first, second, arguments, self._draws_progress()))

    def write_parquet(
        self,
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
        """As `datafusion_gpu_sort.write_parquet`, under this session's options."""
        with _naming_the_delimiter():
            files = self._open(data)
        source = files or _frames.read(data)._rows
        columns = source.column_names() if isinstance(source, _native.Files) else Result(source).column_names
        partitions = _arguments.names_of(partition_by, "partition_by")
        url = _arguments.target_url(path, is_folder=bool(partitions))
        of_copy = format_options(
            {**(options or {}), **({"compression": _with_level(compression)} if compression else {})}
        )
        of_copy["single_file_output"] = option_text(not url.endswith("/"))
        target: dict[str, object] = {"url": url, "partition_by": partitions, "options": of_copy, "mode": mode}
        with _naming_the_delimiter(files):
            keys = _arguments.keys(order_by, descending, nulls_last, columns, "order_by")
            for name in partitions:
                _arguments.index_of(name, columns, "partition_by")
            return self._native.write_parquet(source, keys, target, self._draws_progress())


@contextlib.contextmanager
def _naming_the_delimiter(files: _native.Files | None = None) -> Iterator[None]:
    """A wrong delimiter makes errors that do not name it."""
    try:
        yield
    except (_native.Error, KeyError) as error:
        if files and files.format == "csv":
            raise type(error)(
                f"{error.args[0]}. The columns were read as {files.column_names()}. {CSV_REMEDY}"
            ) from None
        if "Csv error" in str(error):
            raise type(error)(f"{error}. {CSV_REMEDY}") from None
        raise


def _with_level(codec: str) -> str:
    """DataFusion wants a level where other libraries have a default."""
    return {"zstd": "zstd(3)", "gzip": "gzip(6)", "brotli": "brotli(4)", "none": "uncompressed"}.get(
        codec.lower(), codec
    )
