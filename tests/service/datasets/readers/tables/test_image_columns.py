"""Tables whose cells name or hold images."""

import polars as pl
import pyarrow.parquet as pq
import pytest

from fitd.errors import InvalidInputError, TooLargeError
from service.datasets.readers.tables import storage
from service.datasets.readers.tables.images import loading
from tests.service.datasets.packing import image_bytes, model_columns, parquet, stored, zipped

RED, BLUE, GREEN = (image_bytes(colour) for colour in ("red", "blue", "green"))
IMAGES = {"set/img/1.png": RED, "set/img/2.PNG": BLUE}


@pytest.fixture
def read_zip(tmp_path):
    return lambda files, **options: stored(tmp_path, {"a.zip": zipped(files)}, **options)


@pytest.mark.parametrize(
    "name", ["set/img/{}.png", "./img/{}.png", "img\\{}.png", "{}.png", "{}", "C:\\mine\\{}.png"]
)
def test_a_column_of_file_names_is_images(read_zip, name):
    names = [name.format(2), None, name.format(1)]
    table = f"label,pic\n1,{names[0]}\n1,\n1,{names[2]}\n".encode()
    data = read_zip(IMAGES | {"set/labels.csv": table})
    assert (data.types, data.profile.columns[1].shape) == (
        {"label": "number", "pic": "image"},
        [3, 4, 3],
    )
    assert (data.column("pic"), data.frame("original")["pic"].to_list()) == (
        [BLUE, None, RED],
        names,
    )
    assert set(data.warnings) == ({"images_guessed"} if name == "{}" else set())


def test_pairs_are_two_columns_and_a_row_number_is_none(read_zip):
    data = read_zip(IMAGES | {"pairs.csv": b"n,a,b\n1,1.png,2.png\n2,1.png,1.png\n"})
    assert data.frame().rows() == [(1, RED, BLUE), (2, RED, RED)]


def test_figures_named_like_classes_are_not_the_data(read_zip):
    data = read_zip({"cat.png": RED, "dog.png": BLUE, "a.csv": b"n,pet\n" + b"7,cat\n8,dog\n" * 3})
    assert data.types["pet"] == "category"
    assert "No column of 'a.csv'" in data.warnings["images_and_table"].message


@pytest.mark.parametrize("table", ["{}.csv", "{}/metadata.csv"])
def test_each_part_has_its_own_images(read_zip, table):
    files = {"train/0.png": RED, "test/0.png": BLUE, "test/1.png": GREEN}
    files[table.format("train")] = b"file_name,y\n0.png,a\n1.png,b\n"
    files[table.format("test")] = b"file_name,y\n0.png,a\n"
    data = read_zip(files)
    assert data.profile.parts == {"train": 2, "test": 1}
    assert data.column("file_name") == [RED, None, BLUE]


def test_absent_and_damaged_images_are_missing_but_refused_to_predict_on(read_zip):
    files = {"img/1.png": RED, "img/2.png": RED[:40], "other/3.png": BLUE}
    table = b"pic,n\n1.png,5\nimg/3.png,5\n2.png,5\n"
    data = read_zip(files | {"a.csv": table}, kind="table")
    assert data.column("pic") == [RED, None, None]
    assert (data.warnings["missing_images"].lines, data.warnings["undecodable_images"].lines) == (
        (3,),
        (4,),
    )
    model = model_columns(pic="image", n="number")
    with pytest.raises(InvalidInputError, match=r"'pic' names 'img/3\.png' on line 3"):
        read_zip(files | {"a.csv": table}, model=model)
    with pytest.raises(InvalidInputError, match="'pic' on line 2 is damaged"):
        read_zip(files | {"a.csv": b"pic,n\n2.png,5\n"}, model=model)


def test_class_folders_give_a_table_its_label(read_zip):
    files = {"cat/1.png": RED, "dog/1.png": BLUE, "a.csv": b"pic,age\ndog/1.png,3\ncat/1.png,5\n"}
    data = read_zip(files, kind="table")
    assert data.frame().rows() == [(BLUE, 3, "dog"), (RED, 5, "cat")]
    assert (data.types["label"], data.warnings) == ("category", {})
    own = read_zip(files | {"a.csv": b"pic,Label\ndog/1.png,big\n"}, kind="table")
    assert own.frame().rows() == [(BLUE, "big")]
    pair = read_zip(files | {"a.csv": b"a,b\ndog/1.png,cat/1.png\n"}, kind="table")
    assert pair.frame().rows() == [(BLUE, RED)]


def test_images_without_labels_are_refused_with_both_remedies(read_zip):
    images = {"train/1.png": RED, "test/2.png": BLUE}
    with pytest.raises(InvalidInputError, match=r"No column of 'a\.csv' .* folder named for"):
        read_zip(images | {"a.csv": b"n,y\n7,a\n"})
    with pytest.raises(InvalidInputError, match="asks for a table, and the upload has none"):
        read_zip(images, kind="table")


def test_parquet_may_hold_the_images(tmp_path):
    held = [{"bytes": RED, "path": "r.png"}, None, {"bytes": BLUE, "path": None}]
    audio = [{"bytes": b"RIFF", "path": "a.wav"}] * 3
    data = stored(tmp_path, {"a": parquet(pic=held, raw=[None, GREEN, RED[:9]], audio=audio)})
    assert data.types == {"pic": "image", "raw": "image", "audio.path": "category"}
    assert (data.column("pic"), data.column("raw")) == ([RED, None, BLUE], [None, GREEN, None])
    assert data.frame("original")["pic"].to_list() == ["r.png", None, None]
    again = stored(tmp_path, {"a": parquet(pic=held)}, model=model_columns(pic="image"))
    assert again.column("pic") == [RED, None, BLUE]
    shards = {"1": parquet(raw=pl.Series([None], dtype=pl.Binary)), "2": parquet(raw=[RED])}
    assert stored(tmp_path, shards).column("raw") == [None, RED]


def test_a_model_of_one_image_needs_no_table(tmp_path, read_zip):
    model = model_columns(pic="image")
    data = read_zip({"z/1.png": RED, "a/1.png": BLUE, "notes.txt": b"Hello"}, model=model)
    assert (data.column("pic"), data.frame("original")["pic"][0]) == ([RED, BLUE], "z/1.png")
    assert stored(tmp_path, {"upload": RED}, model=model).column("pic") == [RED]
    with pytest.raises(InvalidInputError, match="takes the columns 'pic', 'n'"):
        read_zip(IMAGES, model=model_columns(pic="image", n="number"))


def test_images_are_stored_in_small_row_groups_and_within_the_limits(read_zip, monkeypatch):
    monkeypatch.setattr(loading, "GROUP_BYTES", 3 * len(RED))
    monkeypatch.setattr(storage, "GROUP_BYTES", 3 * len(RED))
    files = {"1.png": RED, "a.csv": b"pic,n\n" + b"".join(b"1.png,%d\n" % n for n in range(40))}
    data = read_zip(files, shard_bytes=10 * (len(RED) + 16))
    assert data.frame("table.00003").rows() == [(RED, n) for n in range(30, 40)]
    for stem in ("table", "original"):
        assert pq.read_metadata(data.folder / f"{stem}.00003.parquet").num_row_groups == 4
    with pytest.raises(TooLargeError, match="With an image in each row"):
        read_zip(files, inflated_bytes=30 * len(RED))
