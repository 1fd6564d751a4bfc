"""Whether the GPU works."""

from dataclasses import dataclass

from . import _native


@dataclass(frozen=True, kw_only=True)
class GpuInfo:
    """It is true if the GPU can be used. If not, `reason` says why, and the other fields are None."""

    available: bool
    reason: str | None = None
    name: str | None = None
    compute_capability: tuple[int, int] | None = None
    total_bytes: int | None = None
    free_bytes: int | None = None

    def __bool__(self) -> bool:
        return self.available


def gpu_info(device: int | str = "auto") -> GpuInfo:
    """Starts a GPU and describes it. `device` is a CUDA ordinal, and by default the first.

    The start takes some tenths of a second, once. After it, even sorts of some ten thousand rows use the GPU.
    """
    try:
        name, capability, total, free = _native.gpu_info(str(device))
    except _native.Error as error:
        return GpuInfo(available=False, reason=str(error))
    return GpuInfo(available=True, name=name, compute_capability=capability, total_bytes=total, free_bytes=free)
