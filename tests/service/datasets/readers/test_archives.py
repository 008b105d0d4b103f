"""Unpacking uploads, selecting the files that are data, and the limits on both."""

import bz2
import gzip
import io
import lzma
import pickle
import random

import numpy as np
import openpyxl
import pytest

from fitd.errors import InvalidInputError, TooLargeError
from service.datasets.readers.archives import budget
from tests.service.datasets.packing import (
    idx,
    image_bytes,
    npy,
    npz,
    real_file,
    stored,
    tarred,
    zipped,
)

CSV = b"size,kind\n1,a\n2,b\n3,a\n"
SHORT = b"size,kind\n4,b\n"
ARRAYS = {"x.npy": npy(np.arange(600.0).reshape(4, -1)), "y.npy": npy([0, 1, 0, 1])}


def workbook(rows):
    book = openpyxl.Workbook()
    for row in [["size", "kind"], *rows]:
        book.active.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


WRAPPED = {
    "plain": CSV,
    "gzip": gzip.compress(CSV),
    "bzip2": bz2.compress(CSV),
    "xz": lzma.compress(CSV),
    "zip": zipped({"folder/data.txt": CSV}),
    "tar.xz": tarred({"./data.csv": CSV}, "xz"),
    "nested": tarred({"inner.zip": zipped({"data.csv.gz": gzip.compress(CSV)})}, "gz"),
    "xlsx": workbook([[1, "a"], [2, "b"], [3, "a"]]),
    "zipped xlsx": zipped({"a.xlsx": workbook([[1, "a"], [2, "b"], [3, "a"]])}),
}


@pytest.mark.parametrize("wrapping", WRAPPED)
def test_the_format_is_detected_from_content_not_the_name(tmp_path, wrapping):
    data = stored(tmp_path, {"misnamed.npz": WRAPPED[wrapping]})
    assert (data.files, data.column("size")) == (["table.parquet"], [1, 2, 3])


@pytest.mark.parametrize("first", ["BMI", "BZh9", "P1", "PAR1", "x" * 256 + "mustard"])
def test_a_header_is_not_taken_for_a_signature(tmp_path, first):
    data = stored(tmp_path, {"upload": CSV.replace(b"size", first.encode())})
    assert data.column(first) == [1, 2, 3]


def test_unrelated_files_are_skipped_with_a_warning(tmp_path):
    unrelated = {
        "README.txt": b"Read me",
        "data.names": b"size, kind",
        "logo.png": image_bytes(),
        "__MACOSX/._data.csv": b"\0\5\x16\7",
        ".DS_Store": b"\0\0\0\1Bud1",
        "Thumbs.db": b"\xd0\xcf\x11\xe0",
    }
    data = stored(tmp_path, {"a.zip": zipped(unrelated | {"data.csv": CSV})})
    assert data.column("size") == [1, 2, 3]
    assert data.warnings["skipped_files"].count == 6
    assert "'README.txt'" in data.warnings["skipped_files"].message


@pytest.mark.parametrize(
    "files",
    [
        {"test.csv": SHORT, "train.csv.gz": gzip.compress(CSV)},
        {"a.zip": zipped({"test/a.csv": SHORT, "train/a.csv": CSV, "submission.csv": SHORT})},
        {"a.tar": tarred({"contest.test": SHORT, "contest.data": CSV})},
        {"TestSet.zip": zipped({"a.csv": SHORT}), "TrainSet.zip": zipped({"a.csv": CSV})},
    ],
)
def test_file_names_assign_tables_to_parts(tmp_path, files):
    data = stored(tmp_path, files)
    assert (data.profile.parts, data.column("size")) == ({"train": 3, "test": 1}, [1, 2, 3, 4])


def test_a_table_to_predict_on(tmp_path):
    data = stored(tmp_path, {"test.csv.gz": gzip.compress(CSV)}, samples=True)
    assert (data.profile.parts, data.column("size")) == ({"train": 3}, [1, 2, 3])
    with pytest.raises(InvalidInputError, match="Send only the one"):
        stored(tmp_path, {"a": zipped({"train.csv": CSV, "test.csv": CSV})}, samples=True)


def test_a_tables_utf16_encoding_is_not_applied_to_file_names(tmp_path):
    files = {"a.zip": zipped({"data.csv": CSV.decode().encode("utf-16"), "README": b"Hello"})}
    assert stored(tmp_path, files, encoding="utf-16").column("size") == [1, 2, 3]


def test_arrays_that_are_not_predicted_on_get_a_warning(tmp_path):
    data = stored(tmp_path, {"a.npz": npz(x_train=[1, 2], x_test=[3])}, samples=True)
    assert "'x_train'" in data.warnings["unused_arrays"].message


def test_member_names_and_links_cannot_reach_other_files(tmp_path):
    (private := tmp_path / "private.csv").write_bytes(SHORT)
    files = {f"../../../../../..{tmp_path}/escaped.csv": CSV, "test.csv": private}
    data = stored(tmp_path, {"a.tar": tarred(files)})
    assert data.column("size") == [1, 2, 3]
    assert "'test.csv'" in data.warnings["skipped_files"].message
    assert not list(tmp_path.rglob("escaped.csv"))


def with_password(archive):
    flags = archive.index(b"PK\1\2") + 8
    return archive[:flags] + b"\1" + archive[flags + 1 :]


def gzipped(content, times):
    return gzipped(gzip.compress(content), times - 1) if times else content


REFUSED = {
    "If the files are texts": zipped({"1.txt": b"Fine\nfilm", "2.txt": b"Dull\nplot"}),
    "holds no data, only 'README', 'a.py'": zipped({"README": b"Run it", "a.py": b"pass"}),
    "holds no data. fitd reads": zipped({}),
    "is a Python pickle": pickle.dumps([1]),
    "is a 7z archive": b"7z\xbc\xaf\x27\x1c\0\4",
    "has a password": with_password(zipped({"a.csv": CSV})),
    "inside 6 archives": gzipped(CSV, 7),
    "a gzip file that is cut short": gzip.compress(CSV)[:-9],
    "a bzip2 file that is cut short": bz2.compress(CSV)[:-9],
    "a zip archive that is cut short": npz(x=[1], y=[1])[:-30],
    "a tar archive that is cut short.*end of data": tarred(ARRAYS)[:1_000],
    "a tar archive that is cut short.*end marker": tarred({"a.csv": CSV, "b": CSV})[:1_100],
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals_name_the_cause(tmp_path, message):
    with pytest.raises(InvalidInputError, match=message):
        stored(tmp_path, {"upload": REFUSED[message]})


@pytest.mark.parametrize(
    "content",
    [zipped(ARRAYS), tarred(ARRAYS, "xz"), npy(np.eye(2)), idx(np.eye(2, dtype="f4"))],
    ids=["zip", "tar.xz", "npy", "idx"],
)
def test_a_flipped_bit_never_causes_a_crash(tmp_path, content):
    rng, refused = random.Random(0), 0
    # Headers and indexes are at the two ends. The signature is left whole.
    body = range(6, len(content))
    for _ in range(60):
        damaged = bytearray(content)
        damaged[rng.choice([*body[:70], *body[-130:]])] ^= 1 << rng.randrange(8)
        try:
            stored(tmp_path, {"upload": bytes(damaged)}, samples=True)
        except (InvalidInputError, TooLargeError):
            refused += 1
    assert refused > 5


BOMBS = {
    "gzip": gzip.compress(bytes(200_000)),
    "zip": zipped({"a.csv": bytes(200_000)}),
    "many small": tarred({f"{n}.gz": gzip.compress(bytes(20_000)) for n in range(10)}, "gz"),
    "xlsx": workbook([[1, "a"]] * 2_000),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_inflated_bytes_are_limited(tmp_path, bomb):
    with pytest.raises(TooLargeError, match=r"100,000 bytes.*FITD_MAX_INFLATED_BYTES"):
        stored(tmp_path, {"upload": BOMBS[bomb]}, inflated_bytes=100_000)


def test_the_ratio_is_limited_for_large_files_only(tmp_path, monkeypatch):
    files = {"zeros.npz": npz(x=np.zeros((2, 50_000)), y=[0, 1])}
    assert stored(tmp_path, files, inflation_ratio=10).profile.sample_shape == [50_000]
    monkeypatch.setattr(budget, "RATIO_EXEMPT_BYTES", 100_000)
    with pytest.raises(TooLargeError, match=r"10 times its size.*FITD_MAX_INFLATION_RATIO"):
        stored(tmp_path, files, inflation_ratio=10)


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_entries_are_limited(tmp_path, pack):
    assert stored(tmp_path, {"a": pack(ARRAYS)}, archive_entries=2).profile.parts == {"train": 4}
    with pytest.raises(TooLargeError, match="FITD_MAX_ARCHIVE_ENTRIES"):
        stored(tmp_path, {"a": pack(ARRAYS | {"README": b""})}, archive_entries=2)


def test_imdb(tmp_path):
    data = stored(tmp_path, real_file("imdb_train.csv.gz"))
    assert data.profile.parts == {"train": 25_000}
    assert len(set(data.column("label"))) == 2
