"""Sorts, ranks and writes sorted Parquet on an NVIDIA GPU, for anything that speaks Arrow.

Data comes in and goes out through Arrow's PyCapsule interface, so PyArrow, Polars, pandas and DuckDB all work, and
none is required. Without a GPU, or where the CPU is faster, the same calls run on the CPU.

>>> import datafusion_gpu_sort as gpu
>>> gpu.sort(frame, ["city", "born"], descending=[False, True]).to_polars()
>>> gpu.sql("SELECT *, rank() OVER (PARTITION BY city ORDER BY born) FROM people", people=frame)
"""

import atexit

from . import _native
from ._functions import argsort, join_asof, sort, sql, write_parquet
from ._gpu_info import GpuInfo, gpu_info
from ._native import Error
from ._results import Result, Stream
from ._session import Session

__all__ = [
    "Error",
    "GpuInfo",
    "Result",
    "Session",
    "Stream",
    "argsort",
    "gpu_info",
    "join_asof",
    "sort",
    "sql",
    "write_parquet",
]
__version__: str = _native.VERSION

atexit.register(_native.shut_down)
