"""What sorts and queries return."""

from typing import Any

from . import _display, _native
from ._progress import ProgressBar


class Result:
    """Rows in host memory: a table, or one array.

    Any library that takes `__arrow_c_stream__` reads it without a copy, as often as you like.
    """

    def __init__(self, data: _native.Data) -> None:
        self._data = data

    @property
    def column_names(self) -> list[str]:
        """In the order of the columns."""
        return [name for name, _ in self._data.columns()]

    @property
    def num_rows(self) -> int:
        """The same as `len(result)`."""
        return self._data.rows()

    def to_arrow(self) -> Any:
        """A `pyarrow.Table`, or a `pyarrow.ChunkedArray` for an array."""
        import pyarrow

        return pyarrow.chunked_array(self) if self._data.is_array else pyarrow.table(self)

    def to_polars(self) -> Any:
        """A `polars.DataFrame`, or a `polars.Series` for an array."""
        import polars

        return polars.Series(self) if self._data.is_array else polars.DataFrame(self)

    def to_pandas(self) -> Any:
        """A `pandas.DataFrame`, or a `pandas.Series` for an array. pandas needs PyArrow for that."""
        return self.to_arrow().to_pandas()

    def __arrow_c_schema__(self) -> object:
        return self._data.export_schema()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._data.export_stream(requested_schema)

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
        with ProgressBar(self._shows_progress) as progress:
            batch = self._stream.next(progress)
        if batch is None:
            raise StopIteration
        return Result(batch)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._stream.export_stream(requested_schema)

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
