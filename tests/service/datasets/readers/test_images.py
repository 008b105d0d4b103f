"""Reading archives of images in class folders."""

import re
import tarfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from PIL import Image

from fitd.errors import InvalidInputError, TooLargeError
from service.datasets.readers.images import reader
from tests.service.datasets.packing import image_bytes, real_file, stored, tarred, zipped

RED, BLUE = image_bytes("red"), image_bytes("blue")


@pytest.fixture
def read_zip(tmp_path):
    return lambda files, **options: stored(tmp_path, {"photos.zip": zipped(files)}, **options)


@pytest.mark.parametrize("pack", [zipped, tarred, lambda files: tarred(files, "gz")])
def test_rows_hold_the_original_bytes_grouped_by_part(tmp_path, pack):
    files = {"w/test/c2/a.PNG": RED, "w/train/c10/b.jpg": BLUE, "w/Val/c2/c": RED}
    data = stored(tmp_path, {"upload": pack(files | {"w/train/c2/d.png": RED})})
    assert list(data.profile.parts.items()) == [("train", 2), ("validation", 1), ("test", 1)]
    assert (data.profile.classes, data.profile.sample_shape) == (["c2", "c10"], [3, 4, 3])
    assert data.column("name")[:3] == ["w/train/c10/b.jpg", "w/train/c2/d.png", "w/Val/c2/c"]
    assert data.column("label") == ["c10", "c2", "c2", "c2"]
    assert data.column("image") == [BLUE, RED, RED, RED]
    assert (data.files, data.warnings) == (["images.parquet"], {})


@pytest.mark.parametrize(
    ("folders", "labels", "test_rows", "unlabelled"),
    [
        ("a/b/cat a/b/dog", "cat dog", 0, 0),
        ("w\\cat w\\dog", "cat dog", 0, 0),
        ("cat/indoors cat/outdoors dog", "cat cat dog", 0, 0),
        ("car train plane", "car train plane", 0, 0),
        ("train/car train/train test/train", "car train train", 1, 0),
        ("train/cat train/dog", "cat dog", 0, 0),
        ("test/cat test/dog", "cat dog", 0, 0),
        ("s_train/s_train/a s_train/s_train/b s_test/s_test/a s_pred/s_pred", "a b a", 1, 1),
        ("cat/train cat/test dog/train", "cat dog cat", 1, 0),
        ("train/cat train/dog test", "cat dog", 0, 1),
        ("train/cat train/dog test/test", "cat dog", 0, 1),
        (". w/cat w/dog", "cat dog", 0, 1),
        ("Dataset/0 Dataset/1 Dataset/2 Dataset/3 Dataset/4 Examples", "0 1 2 3 4", 0, 1),
    ],
)
def test_folder_layouts(read_zip, folders, labels, test_rows, unlabelled):
    data = read_zip({f"{folder}/1.png": RED for folder in folders.split()})
    assert data.column("label") == labels.split()
    assert data.profile.parts.get("test", 0) == test_rows
    assert [notice.count for notice in data.profile.warnings] == [unlabelled] * bool(unlabelled)


def test_a_rare_class_is_kept_beside_one_with_subfolders(read_zip):
    good = {f"good/{day}/{n}.png": RED for day in ("mon", "tue") for n in range(3)}
    data = read_zip(good | {"bad/1.png": BLUE})
    assert (data.profile.classes, data.profile.parts) == (["bad", "good"], {"train": 7})
    assert "'mon', 'tue'" in data.warnings["ambiguous_classes"].message
    assert read_zip(good | {"examples/1.png": BLUE}).profile.classes == ["mon", "tue"]


def test_a_nested_copy_of_the_class_folders_is_skipped(read_zip):
    data = read_zip({f"{top}/{name}/1.png": RED for top in ("w", "w/copy") for name in "ab"})
    assert data.column("name") == ["w/a/1.png", "w/b/1.png"]
    assert "'copy'" in data.warnings["nested_copy"].message
    pairs = read_zip({f"{outer}/{inner}/1.png": RED for outer in "abc" for inner in "abc"})
    assert (pairs.profile.classes, pairs.warnings) == (["a", "b", "c"], {})


def test_an_unused_table_of_labels_gets_a_warning(read_zip):
    files = {"part1/0.png": RED, "part2/1.png": RED}
    data = read_zip(files | {"labels.csv": b"file,label\n0.png,cat\n1.png,dog\n"})
    assert data.profile.kind == "images"
    assert re.search("'labels.csv'.*`kind`", data.warnings["images_and_table"].message)


def test_many_images_are_shuffled_into_shards_of_one_part(tmp_path):
    names = [f"train/{label}/{n}.png" for label in "ab" for n in range(8)] + ["test/a/0.png"]
    files = {"a.zip": zipped(dict.fromkeys(names, RED))}
    data, again = (stored(tmp_path, files, shard_bytes=6 * len(RED)) for _ in range(2))
    assert data.profile.shards == [6, 6, 4, 1]
    shards = [data.frame(f"images.0000{index}") for index in range(4)]
    assert [shard.height for shard in shards] == data.profile.shards
    assert sorted(name for shard in shards for name in shard["name"]) == sorted(names)
    assert (set(shards[0]["label"]), shards[3]["name"][0]) == ({"a", "b"}, "test/a/0.png")
    assert again.frame("images.00000").equals(shards[0])


def test_an_archive_for_each_class(tmp_path):
    files = {"cats.zip": zipped({"1.png": RED}), "dogs.tar.gz": tarred({"1.png": BLUE}, "gz")}
    assert stored(tmp_path, files).column("label") == ["cats", "dogs"]


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (". other/..", "one class 'other'"),
        (".", "No image to train on is in a class folder. Found '1.png'"),
        ("train test", "No image to train on"),
    ],
)
def test_images_need_classes(read_zip, folders, message):
    with pytest.raises(InvalidInputError, match=message):
        read_zip({f"{folder}/1.png": RED for folder in folders.split()})


def test_skipped_files_get_warnings(read_zip):
    photo = image_bytes(size=(64, 64), format="JPEG")
    bad = {"cat/cut.jpg": photo[:-40], "dog/page.JPG": b"<html>", "bird/empty.png": b""}
    unrelated = {"labels.csv": b"a,b\n", "cat/Thumbs.db": b"", "__MACOSX/cat/._1.png": b""}
    data = read_zip({"cat/1.png": RED, "dog/1.png": BLUE} | bad | unrelated)
    assert (data.profile.parts, data.profile.classes) == ({"train": 2}, ["cat", "dog"])
    assert data.warnings["undecodable_images"].count == 3
    assert all(name in data.warnings["undecodable_images"].message for name in bad)
    assert data.warnings["skipped_files"].count == 3


def test_a_class_without_training_images_gets_a_warning(read_zip):
    data = read_zip(dict.fromkeys(["train/cat/1.png", "train/dog/1.png", "test/cats/1.png"], RED))
    assert "'cats'" in data.warnings["untrained_classes"].message


def test_spellings_of_a_class_are_merged(read_zip):
    folders = ["café ", "Cafe\u0301", "Cafe\u0301", "CAFÉ", "tea"]
    data = read_zip({f"{folder}/{n}.png": RED for n, folder in enumerate(folders)})
    assert data.column("label") == ["Café"] * 4 + ["tea"]
    assert "'CAFÉ'" in data.warnings["merged_classes"].message


@pytest.mark.parametrize(
    "content",
    [
        tarred({"thé/1.png": RED, "z/1.png": RED}, encoding="latin-1", format=tarfile.GNU_FORMAT),
        zipped({"th?/1.png": RED, "z/1.png": RED}).replace(b"th?", "thé".encode("cp437")),
        zipped({"th??/1.png": RED, "z/1.png": RED}).replace(b"th??", "thé".encode()),
    ],
    ids=["latin-1 tar", "cp437 zip", "unflagged utf-8 zip"],
)
def test_names_in_old_encodings(tmp_path, content):
    assert stored(tmp_path, {"upload": content}).profile.classes == ["thé", "z"]


@pytest.mark.parametrize(
    "content",
    [
        tarred({"表示/1.png": RED, "z/1.png": RED}, encoding="cp932", format=tarfile.GNU_FORMAT),
        zipped({"????/1.png": RED, "z/1.png": RED}).replace(b"????", "表示".encode("cp932")),
    ],
    ids=["tar", "zip"],
)
def test_the_encoding_option_applies_to_names(tmp_path, content):
    files = {"upload": content}
    guessed = stored(tmp_path, files, samples=True)
    assert "`encoding`" in guessed.warnings["encoding_guessed"].message
    data = stored(tmp_path, files, encoding="cp932")
    assert (data.profile.classes, data.warnings) == (["z", "表示"], {})
    named = stored(tmp_path, files, samples=True, encoding="cp932")
    assert named.column("name") == ["表示/1.png", "z/1.png"]


@pytest.mark.parametrize(
    ("mode", "values", "pixel_range"),
    [("F", [-0.5, 1.25, float("nan")], (-0.5, 1.25)), ("I;16", [4_000, 90], (90, 4_000))],
)
def test_deep_images_have_one_range(read_zip, mode, values, pixel_range):
    files = {f"{n}/1.tif": image_bytes(v, mode=mode, format="TIFF") for n, v in enumerate(values)}
    data = read_zip(files)
    assert data.profile.pixel_range == pixel_range
    assert f"from {pixel_range[0]} to {pixel_range[1]}" in data.warnings["scaled_pixels"].message


def test_a_16_bit_photograph_among_others_is_not_stretched(read_zip):
    files = {f"a/{value}.png": image_bytes(value, mode="I;16") for value in (90, 4_000)}
    assert read_zip(files | {"b/1.png": RED}).profile.pixel_range is None


def test_the_shape_is_the_median_image_upright(read_zip):
    (exif := Image.Exif())[0x0112] = 6
    sideways = image_bytes(90, (400, 200), "L", "JPEG", exif=exif)
    files = {
        "a/1.png": image_bytes("grey"),
        "a/2.jpg": sideways,
        "b/3.png": image_bytes(0, (9_000, 30)),
    }
    assert read_zip(files).profile.sample_shape == [400, 200, 1]
    assert read_zip(files | {"a/1.png": RED}).profile.sample_shape == [400, 200, 3]


def test_pixels_are_limited(read_zip):
    files = {"a/1.png": RED, "b/wide.png": image_bytes(size=(5, 3))}
    with pytest.raises(TooLargeError, match=r"'b/wide.png' .* 12 pixels.*FITD_MAX_IMAGE_PIXELS"):
        read_zip(files, image_pixels=12)


def test_row_groups_are_bounded_in_bytes(read_zip, monkeypatch):
    monkeypatch.setattr(reader, "GROUP_BYTES", 2 * len(RED))
    data = read_zip({f"{n % 2}/{n}.png": RED for n in range(5)})
    assert pq.read_metadata(data.folder / "images.parquet").num_row_groups == 3


def test_images_to_predict_on(tmp_path, read_zip):
    one = stored(tmp_path, {"upload": RED}, samples=True)
    assert (one.column("image"), one.column("label")) == ([RED], [None])
    several = read_zip({"z.png": RED, "test/a.png": BLUE, "train/b/c.png": RED}, samples=True)
    assert several.column("name") == ["z.png", "test/a.png", "train/b/c.png"]
    assert several.profile.parts == {"train": 3}
    with pytest.raises(InvalidInputError, match=r"'b\.png' is damaged"):
        read_zip({"a.png": RED, "b.png": b"<html>"}, samples=True)


@pytest.mark.parametrize(
    "odd", [{"b.svg": b"<svg/>"}, {"b.png": b"%PDF-1.4"}, {"b.png": Path("a.png")}]
)
def test_no_image_to_predict_on_is_silently_skipped(tmp_path, odd):
    with pytest.raises(InvalidInputError, match=r"'b\....' .* can't be given an answer"):
        stored(tmp_path, {"upload": tarred({"a.png": RED} | odd)}, samples=True)


def test_sign_language_digits(tmp_path):
    data = stored(tmp_path, real_file("sign-language-digits.zip"))
    assert (data.profile.parts, data.profile.sample_shape) == ({"train": 251}, [100, 100, 3])
    assert data.profile.classes == list("0123456789")
