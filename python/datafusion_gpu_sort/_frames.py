"""Turns what callers have in memory into Arrow data, with all that pandas keeps beside the columns."""

import json
import sys
from collections.abc import Mapping
from typing import Any

from . import _native
from ._results import Result

PANDAS_METADATA = "pandas"
# Any other struct is taken for a table.
ARRAYS = [("pyarrow", "Array"), ("pyarrow", "ChunkedArray"), ("polars", "Series")]


def read(data: Any, what: str = "data") -> Result:
    if isinstance(data, Result):
        return data
    if _is(data, "pandas", "Series"):
        return Result(_from_pandas(data.to_frame(name=_column_name_of(data))), series_name=(data.name,))
    if _is(data, "pandas", "DataFrame"):
        return Result(_from_pandas(data))
    if _is(data, "pyarrow", "Table") or _is(data, "pyarrow", "RecordBatch"):
        return Result(_from_pyarrow(data))
    data = _exporter_of(data)
    if not (hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__")):
        raise TypeError(
            f"{what} must be a path, a dict of columns, a NumPy array, or have __arrow_c_stream__ or __arrow_c_array__ "
            f"as the tables of PyArrow, Polars, pandas and DuckDB do, but it is a {type(data).__name__}"
        )
    return Result(_native.Data(data, any(_is(data, *kind) for kind in ARRAYS)))


def for_sql(rows: Result) -> _native.Data:
    """A query's columns are its own, so pandas' metadata must not reach its result. Nor is an unnamed index a column."""
    data = rows._rows
    hidden = [name for name in _index_columns(data.metadata(PANDAS_METADATA)) if str(name).startswith("__index_level_")]
    kept = [index for index, (name, _) in enumerate(data.columns()) if name not in hidden]
    return data.select(kept, False, PANDAS_METADATA)


def _is(data: object, module: str, name: str) -> bool:
    """No library is imported just to ask."""
    return module in sys.modules and isinstance(data, getattr(sys.modules[module], name))


def _exporter_of(data: Any) -> Any:
    if _is(data, "polars", "LazyFrame"):
        return data.collect()
    if _is(data, "pyarrow.dataset", "Dataset"):
        return data.scanner().to_reader()
    if isinstance(data, Mapping) or _is(data, "numpy", "ndarray"):
        import pyarrow

        if isinstance(data, Mapping):
            return pyarrow.table(dict(data))
        if data.ndim != 1:
            raise ValueError(f"a NumPy array must have one dimension, and not {data.ndim}. Pass a dict of its columns")
        return (
            pyarrow.table({name: data[name] for name in data.dtype.names}) if data.dtype.names else pyarrow.array(data)
        )
    return data


def _column_name_of(series: Any) -> str:
    return series.name if isinstance(series.name, str) else ""


def _index_columns(metadata: str | bytes | None) -> list[Any]:
    """Each is the name of a column, or the description of a range."""
    return list(json.loads(metadata).get("index_columns", [])) if metadata else []


def _from_pandas(frame: Any) -> _native.Data:
    import pyarrow

    return _from_pyarrow(pyarrow.Table.from_pandas(frame))


def _from_pyarrow(table: Any) -> _native.Data:
    table = _with_range_as_column(table)
    if table.num_rows == 0 and _is(table, "pyarrow", "Table"):
        import pyarrow

        # An empty stream has no batch to carry the categories.
        columns = [column.chunk(0) if column.num_chunks else column.combine_chunks() for column in table.columns]
        table = pyarrow.RecordBatch.from_arrays(columns, schema=table.schema)
    return _native.Data(table, False)


def _with_range_as_column(table: Any) -> Any:
    """pandas describes a range index in the metadata alone, where no sort would move it. A default one may stay there."""
    metadata = table.schema.metadata or {}
    indices = _index_columns(metadata.get(PANDAS_METADATA.encode()))
    if len(indices) != 1 or isinstance(indices[0], str):
        return table
    name, labels = indices[0]["name"], range(*(indices[0][key] for key in ["start", "stop", "step"]))
    # The description of a table that has been filtered no longer holds.
    if len(labels) != table.num_rows or (name is None and labels == range(len(labels)) and labels.step == 1):
        return table

    import pyarrow

    field = name if isinstance(name, str) and name not in table.column_names else "__index_level_0__"
    described = json.loads(metadata[PANDAS_METADATA.encode()])
    described["index_columns"] = [field]
    described["columns"].append(
        {"name": name, "field_name": field, "pandas_type": "int64", "numpy_type": "int64", "metadata": None}
    )
    table = table.append_column(field, pyarrow.arange(labels.start, labels.stop, labels.step))
    return table.replace_schema_metadata({**metadata, PANDAS_METADATA.encode(): json.dumps(described)})
