"""Reading folders of text files."""

import pytest

from fitd.errors import InvalidInputError
from tests.service.datasets.packing import model_columns, stored, zipped

FRENCH = "Ce film était très agréable, à voir en été après le dîner."


@pytest.fixture
def read_zip(tmp_path):
    return lambda files, **options: stored(tmp_path, {"a.zip": zipped(files)}, **options)


def test_texts_in_class_folders_are_a_table(read_zip):
    files = {"1/10.txt": b"7", "1/2.txt": b"Good,\r\nvery\n", "0/1.txt": FRENCH.encode("cp1252")}
    data = read_zip(files)
    assert data.frame().rows() == [
        ("0/1.txt", FRENCH, "0"),
        ("1/2.txt", "Good,\nvery", "1"),
        ("1/10.txt", "7", "1"),
    ]
    assert data.types == {"file": "id", "text": "text", "label": "category"}
    assert (data.profile.target, set(data.warnings)) == ("label", {"encoding_guessed"})
    with pytest.raises(InvalidInputError, match=r"'0/1\.txt' is not valid ascii"):
        read_zip(files, encoding="ascii")
    assert read_zip(files, encoding="utf-8").warnings["undecodable_bytes"].count == 1


def test_the_layout_of_the_imdb_reviews(read_zip):
    texts = [f"{part}/{label}/0_7.txt" for part in ("test", "train") for label in ("neg", "pos")]
    others = "README imdbEr.txt imdb.vocab train/urls_pos.txt train/unsup/0_0.txt test/bow.feat"
    data = read_zip({f"aclImdb/{name}": b"Fine" for name in texts + others.split()})
    assert (data.profile.parts, data.column("label")) == (
        {"train": 2, "test": 2},
        ["neg", "pos"] * 2,
    )
    assert data.warnings["skipped_files"].count == 6


def test_tables_in_folders_are_not_texts(read_zip):
    data = read_zip({"2023/a.txt": b"x\ty\n1\t2\n", "2024/a.txt": b"x\ty\n3\t4\n"})
    assert (data.column("x"), data.profile.target) == ([1, 3], None)


def test_shards_of_texts_mix_the_classes(read_zip):
    files = {f"{label}/{n}.txt": b"word " * 20 for label in "ab" for n in range(15)}
    assert set(read_zip(files, shard_bytes=1_000).frame("table.00000")["label"]) == {"a", "b"}


def test_texts_to_predict_on(read_zip):
    data = read_zip({"z.txt": b"Good", "a.txt": b""}, model=model_columns(review="text"))
    assert data.frame().to_dict(as_series=False) == {
        "file": ["z.txt", "a.txt"],
        "review": ["Good", None],
    }
