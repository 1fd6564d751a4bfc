"""S3, against the server on loopback that run.sh starts."""

import os

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest

import datafusion_gpu_sort as gpu
from conftest import decoded_pages

BUCKET = os.environ.get("GPU_SORT_TEST_BUCKET")


@pytest.mark.skipif(not BUCKET, reason="needs the server of python/tests/run.sh")
def test_a_folder_in_a_bucket_is_read_and_compacted(forced, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = pyarrow.fs.S3FileSystem(
        endpoint_override=os.environ["AWS_ENDPOINT_URL"], region="us-east-1", allow_bucket_creation=True
    )
    store.create_dir(BUCKET)
    for day, name in [(1, "a"), (1, "b"), (2, "a"), (2, "_tmp")]:
        pq.write_table(
            pa.table({"id": [10 * day + ord(name[0]) % 2]}), f"{BUCKET}/ev/day={day}/{name}.parquet", filesystem=store
        )
    url, expected = f"s3://{BUCKET}/ev", [{"id": 10, "day": 1}, {"id": 11, "day": 1}, {"id": 21, "day": 2}]
    assert list(forced.sort(url, "id")) == list(forced.sql(f"SELECT * FROM '{url}/' ORDER BY id")) == expected
    assert list(forced.sort(f"{url}/*/b.parquet", "id")) == expected[:1]
    assert decoded_pages(forced, f"SELECT * FROM '{url}/' ORDER BY id") == 6

    with pytest.raises(FileExistsError):
        forced.write_parquet(url, url, order_by="id", partition_by="day")
    assert forced.write_parquet(url, url, order_by="id", partition_by="day", mode="overwrite") == 3
    assert pq.read_table(f"{BUCKET}/ev", filesystem=store).to_pylist() == expected
    assert len(pq.ParquetDataset(f"{BUCKET}/ev", filesystem=store).files) == 2

    forced.write_parquet(url, f"s3://{BUCKET}/one.parquet", order_by="id")
    assert pq.read_table(f"{BUCKET}/one.parquet", filesystem=store).to_pylist() == expected
    assert not list(tmp_path.iterdir())


def test_an_unknown_scheme_is_no_local_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(gpu.Error, match="ftp://"):
        gpu.write_parquet({"id": [1]}, "ftp://localhost/x.parquet", order_by="id")
    assert not list(tmp_path.iterdir())
