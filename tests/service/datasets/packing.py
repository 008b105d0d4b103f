"""Builds small files of every format in memory, and reads them as uploads."""

import io
import os
import struct
import tarfile
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from PIL import Image

from service.datasets.profile import Column, Profile, ReadOptions, Upload
from service.datasets.readers import read, read_samples
from service.limits import Limits

TEST_DATA = Path(os.environ.get("FITD_TEST_DATA", Path(__file__).parents[4] / "shared" / "data"))
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")

needs_fashion_mnist = pytest.mark.skipif(
    not FASHION_MNIST.is_dir(), reason="Debian's dataset-fashion-mnist is not installed"
)


@dataclass
class StoredResult:
    """The profile that a reader returned, and the folder that it wrote."""

    profile: Profile
    folder: Path

    @property
    def files(self):
        return sorted(path.name for path in self.folder.iterdir())

    @property
    def warnings(self):
        return {notice.code: notice for notice in self.profile.warnings}

    def array(self, name):
        return np.load(self.folder / f"{name}.npy")

    @property
    def types(self):
        return {column.name: column.type for column in self.profile.columns}

    def frame(self, name="table"):
        return pl.read_parquet(self.folder / f"{name}.parquet")

    def column(self, name):
        (path,) = set(self.folder.glob("*.parquet")) - {self.folder / "original.parquet"}
        return pq.read_table(path)[name].to_pylist()


def stored(tmp_path, files, *, samples=False, encoding=None, kind=None, model=None, **limits):
    """Read `files`, a map of names to bytes, and check that a failure leaves nothing behind.

    `model` has more arguments for `read_samples`.
    """
    base = Path(tempfile.mkdtemp(dir=tmp_path))
    uploads = [Upload(name, base / str(index)) for index, name in enumerate(files)]
    for upload in uploads:
        upload.path.write_bytes(files[upload.name])
    into = base / "into"
    into.mkdir()
    reader, source = (read_samples, uploads[0]) if samples or model else (read, uploads)
    options = ReadOptions(encoding=encoding, kind=kind)
    try:
        return StoredResult(reader(source, into, options, Limits(**limits), **model or {}), into)
    except Exception:
        assert not list(into.iterdir())
        raise


def real_file(name):
    """Return a public dataset as `files` for `stored`, or skip the test if it is absent."""
    if not (TEST_DATA / name).is_file():
        pytest.skip(f"{name} is not in FITD_TEST_DATA")
    return {name: (TEST_DATA / name).read_bytes()}


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def npz(**arrays):
    np.savez_compressed(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def parquet(**columns):
    pl.DataFrame(columns).write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def model_columns(shape=None, **types):
    """Return the `model` for `stored` that takes columns of these names and types."""
    fields = {"missing": 0, "distinct": 0, "shape": shape}
    return {"model_columns": [Column(name=n, type=t, **fields) for n, t in types.items()]}


def idx(array):
    code = {"uint8": 0x08, "int16": 0x0B, "float32": 0x0D}[array.dtype.name]
    header = struct.pack(f">xxBB{array.ndim}I", code, array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def image_bytes(colour="red", size=(4, 3), mode="RGB", format="PNG", **options):
    Image.new(mode, size, colour).save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files, compression="", **options):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}", **options) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            if isinstance(content, Path):
                entry.type, entry.linkname = tarfile.SYMTYPE, str(content)
                archive.addfile(entry)
            else:
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
