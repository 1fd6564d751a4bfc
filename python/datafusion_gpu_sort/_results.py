"""What sorts and queries return."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from . import _display, _native

if TYPE_CHECKING:
    import numpy
    import pandas
    import polars
    import pyarrow


class Result:
    """Rows in host memory: a table, or one array.

    Any library that takes `__arrow_c_stream__` reads it without a copy, as often as you like.
    """

    def __init__(self, rows: _native.Data, *, series_name: tuple[object] | None = None) -> None:
        # A pandas Series is an array to other libraries. Its index follows that in `_rows`.
        self._rows = rows
        self._data = rows.select([0], True, "") if series_name else rows
        self._series_name = series_name

    @property
    def schema(self) -> "pyarrow.Schema":
        """The columns and their types. It needs PyArrow."""
        import pyarrow

        return pyarrow.schema([pyarrow.field(self)] if self._data.is_array else self)

    @property
    def ran_on(self) -> str:
        """Either "GPU", or "CPU" and the reason."""
        return self._data.ran_on

    @property
    def column_names(self) -> list[str]:
        """In the order of the columns."""
        return [name for name, _ in self._data.columns()]

    @property
    def num_rows(self) -> int:
        """The same as `len(result)`."""
        return self._data.rows()

    def to_arrow(self) -> "pyarrow.Table | pyarrow.ChunkedArray":
        """A `pyarrow.Table`, or a `pyarrow.ChunkedArray` for an array."""
        import pyarrow

        return pyarrow.chunked_array(self) if self._data.is_array else pyarrow.table(self)

    def to_polars(self) -> "polars.DataFrame | polars.Series":
        """A `polars.DataFrame`, or a `polars.Series` for an array."""
        import polars

        return polars.Series(self) if self._data.is_array else polars.DataFrame(self)

    def to_pandas(self) -> "pandas.DataFrame | pandas.Series":
        """A `pandas.DataFrame`, or a `pandas.Series` for an array. pandas needs PyArrow for that."""
        if self._series_name:
            return Result(self._rows).to_pandas().iloc[:, 0].rename(self._series_name[0])
        return self.to_arrow().to_pandas()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> "numpy.ndarray[Any, Any]":
        import numpy

        return numpy.array(self.to_arrow(), dtype=dtype, copy=copy)

    def __getitem__(self, rows: slice) -> "Result":
        """Consecutive rows, as in `result[10:20]`, without a copy."""
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise TypeError(f"a Result takes a slice of consecutive rows, and not {rows!r}")
        start, stop, _ = rows.indices(len(self))
        return Result(self._rows.slice(start, max(0, stop - start)), series_name=self._series_name)

    def __iter__(self) -> Iterator[Any]:
        """The values of an array, or the rows of a table as dicts. It needs PyArrow."""
        yield from self.to_arrow().to_pylist()

    def __arrow_c_schema__(self) -> object:
        return self._data.export_schema()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        # The consumer casts, and so raises where a value does not fit.
        return self._data.export_stream()

    def __len__(self) -> int:
        return self._data.rows()

    def __repr__(self) -> str:
        return _display.as_text(self._data)

    def _repr_html_(self) -> str:
        return _display.as_html(self._data)


class Stream:
    """The rows of a query, which are computed as they are read, once.

    Iterate over it for a `Result` a batch, or pass it to anything that takes `__arrow_c_stream__`.
    """

    def __init__(self, stream: _native.Stream, shows_progress: bool) -> None:
        self._stream = stream
        self._shows_progress = shows_progress

    def close(self) -> None:
        """Cancels the rest of the query, and frees its memory. So does the end of a `with` block."""
        self._stream.close()

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> Result:
        batch = self._stream.next(self._shows_progress and _display.may_draw_progress())
        if batch is None:
            raise StopIteration
        return Result(batch)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._stream.export_stream()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
