"""Datasets that are imported from an S3 server."""

import hashlib

import numpy as np
import obstore
import pytest

from fitd.errors import ConflictError
from service.datasets.importing import steps
from service.datasets.profile import ReadOptions
from service.files.locations import ImportRoots
from service.files.stores import PART_BYTES
from service.limits import Limits
from tests.support.cluster import temporary
from tests.support.samples import npz, refusal

TABLE = b"a,b\n1,2\n3,4\n"


def test_objects_under_a_root_are_imported_and_no_others(bucket):
    objects, root = obstore.store.from_url(bucket.url), f"{bucket.url}/x"
    x = np.random.default_rng(0).random((40, PART_BYTES // 200))
    contents = {"x/large file.npz": npz(x=x, y=np.arange(40) % 2), "x/t/empty": b""}
    contents |= dict.fromkeys(
        ["x/t/train/a.csv", "x/t/test/a.csv", "x/tt/b.csv", "xy/a.csv"], TABLE
    )
    for key, content in contents.items():
        objects.put(key, content)

    # A process of its own, since the readers' children have the environment that it started with.
    with temporary(FITD_IMPORT_ROOTS=f"{root},s3://absent", **bucket.environment) as cluster:
        cluster.serve(f"--storage-url={root}/store")

        def post(url):
            return cluster.api.post("/v1/datasets", json={"from": url})

        large = post(f"{root}/large file.npz").json()
        assert large["bytes"] > PART_BYTES
        assert large["sha256"] == hashlib.sha256(contents["x/large file.npz"]).hexdigest()
        folder = post(f"{root}/t").json()
        assert folder["filenames"] == ["test/a.csv", "train/a.csv"]
        assert folder["parts"] == {"train": 2, "test": 2}
        assert post(f"{root}/**/b.*").json()["filenames"] == ["tt/b.csv"]

        for end in ("y/a.csv", "*/a.csv", "/../xy/a.csv", "/%2E%2E/xy/a.csv", "/store/datasets"):
            assert refusal(post(root + end), 403)[0] == "import_not_allowed"
        for end in ("/absent.csv", "/s*/datasets", "/**/*.parquet"):
            assert refusal(post(root + end))[0] == "source_not_found"
        code, _, detail = refusal(post("s3://absent/a.csv"))
        assert (code, "127.0.0.1" in detail) == ("source_unavailable", False)
        assert "import.failed" in cluster.output()
    assert {key: bytes(objects.get(key).bytes()) for key in contents} == contents


def test_an_object_that_is_replaced_after_the_listing_is_refused(bucket, tmp_path):
    objects, roots = obstore.store.from_url(bucket.url), ImportRoots.parse(bucket.url)
    objects.put("a.csv", TABLE)
    steps.list_files([bucket.url], roots, Limits(), tmp_path)
    objects.put("a.csv", TABLE.upper())
    with pytest.raises(ConflictError, match="changed during the import"):
        steps.read_files(roots, tmp_path, tmp_path, ReadOptions(), Limits())
