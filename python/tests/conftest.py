"""The tests run on the emulator, or on the device that GPU_SORT_TEST_DEVICE names."""

import os
import re

import pytest

import datafusion_gpu_sort as gpu

DEVICE = os.environ.get("GPU_SORT_TEST_DEVICE", "emulator")
FORCED = {"gpu_sort.device": DEVICE, "gpu_sort.min_rows": 0, "gpu_sort.fallback": False}


def decoded_pages(session, sql):
    """How many Parquet pages the device decodes for a query."""
    plan = session.sql(f"EXPLAIN ANALYZE {sql}").to_arrow()["plan"][0].as_py()
    return sum(map(int, re.findall(r"gpu_decoded_pages=(\d+)", plan)))


class Checked(gpu.Session):
    """Asserts where each sort has run."""

    def __init__(self, options, is_on_device):
        super().__init__(options)
        self.is_on_device = is_on_device

    def _sort(self, *arguments, **flags):
        result = super()._sort(*arguments, **flags)
        assert (result.ran_on == "GPU") == (self.is_on_device and len(result) > 0)
        return result


@pytest.fixture
def forced():
    return gpu.Session(FORCED)


@pytest.fixture(params=["device", "one core", "after a failure"])
def session(request):
    """Each of the ways in which a sort is kept stable."""
    options = {
        "device": FORCED,
        "one core": {"gpu_sort.enabled": False},
        "after a failure": {"gpu_sort.device": 999, "gpu_sort.min_rows": 0},
    }
    return Checked(options[request.param], request.param == "device")
