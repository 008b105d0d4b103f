"""Which files an import finds in a folder, and what it does if they change before they are read."""

import os
import shutil

import pytest

from fitd.errors import DiskFullError, FitdError, ForbiddenError
from service.datasets import readers
from service.datasets.importing import folders, steps
from service.datasets.profile import ReadOptions
from service.files.locations import ImportRoots
from service.limits import Limits

NAMES = ["a.csv", "b[1].csv", ".hidden.csv", "x/a.csv", "x/y/a.csv", "x/y/b.txt", ".git/a.csv"]


class Importer:
    """Runs an import's two steps in this process. `outside` has the same names as `root`."""

    def __init__(self, folder):
        self.root, self.outside = folder / "root", folder / "outside"
        self.scratch, self.into = folder / "scratch", folder / "into"
        for top, column in ((self.root, "public"), (self.outside, "secret")):
            for name in NAMES:
                (top / name).parent.mkdir(parents=True, exist_ok=True)
                (top / name).write_text(f"{column},n\n1,2\n3,4\n")
                os.utime(top / name, (0, 0))  # So that size and time cannot tell the two apart.
        self.scratch.mkdir()
        self.into.mkdir()
        self.roots = ImportRoots.parse(str(self.root))

    def list(self, *names):
        urls = [f"{self.root}/{name}" for name in names]
        return steps.list_files(urls, self.roots, Limits(), self.scratch).names

    def read(self):
        return steps.read_files(self.roots, self.scratch, self.into, ReadOptions(), Limits())[0]

    def swap_for_link(self, name):
        (self.root / name).rename(self.root / "moved")
        (self.root / name).symlink_to(self.outside / name)


@pytest.fixture
def importer(tmp_path):
    return Importer(tmp_path)


@pytest.fixture(params=["in place", "copied"])
def way(request, monkeypatch, tmp_path):
    if request.param == "copied":
        monkeypatch.setattr(folders, "_OPEN_FILES", tmp_path / "absent")
    return request.param


@pytest.mark.parametrize(
    ("patterns", "names"),
    [
        (["x/a.csv"], ["a.csv"]),
        (["x/"], ["a.csv", "y/a.csv", "y/b.txt"]),
        (["*.csv"], ["a.csv", "b[1].csv"]),
        (["b[1].csv"], ["b[1].csv"]),
        ([".*.csv"], [".hidden.csv"]),
        (["**/a.csv"], ["a.csv", "x/a.csv", "x/y/a.csv"]),
        (["?/[x-z]"], ["x/y/a.csv", "x/y/b.txt"]),
        (["x/y/b.txt", "x/**/**/*.*"], ["y/b.txt", "a.csv", "y/a.csv"]),
    ],
    ids=str,
)
def test_files_are_named_from_their_common_folder(importer, patterns, names):
    assert importer.list(*patterns) == names


def test_links_within_the_roots_keep_their_names_and_a_loop_ends(importer):
    (importer.root / "x/y/test.csv").symlink_to("../../a.csv")
    (importer.root / "x/y/loop").symlink_to(".")
    (importer.root / "x/y/broken.csv").symlink_to("absent.csv")
    (importer.root / "x/y/elsewhere").symlink_to(importer.outside)
    assert importer.list("x/y/*.csv") == ["a.csv", "test.csv"]
    assert "broken.csv" in importer.read().warnings[-1].message
    with pytest.raises(ForbiddenError, match="elsewhere"):
        importer.list("x/y")
    (importer.root / "x/y/elsewhere").unlink()
    assert importer.list("x/y") == ["a.csv", "b.txt", "test.csv"]


def test_a_root_may_be_a_link_which_is_followed_only_at_the_start(importer, tmp_path):
    (link := tmp_path / "link").symlink_to(importer.root)
    importer.root, importer.roots = link, ImportRoots.parse(str(link))
    link.unlink()
    link.symlink_to(importer.outside)
    importer.list("a.csv")
    assert importer.read().columns[0].name == "public"


@pytest.mark.parametrize("name", ["x", "x/a.csv"])
def test_a_link_that_is_swapped_in_after_the_listing_is_not_followed(importer, way, name):
    importer.list("x/a.csv")
    importer.swap_for_link(name)
    with pytest.raises(FitdError, match="changed during the import"):
        importer.read()


def test_a_link_that_is_swapped_in_during_the_reading_is_not_followed(importer, way, monkeypatch):
    read = readers.read
    monkeypatch.setattr(readers, "read", lambda *args: importer.swap_for_link("x") or read(*args))
    importer.list("x/a.csv")
    assert importer.read().columns[0].name == "public"
    assert len(list(importer.scratch.iterdir())) == 1 + (way == "copied")


def test_a_pipe_that_is_swapped_in_is_not_waited_for(importer):
    importer.list("a.csv")
    (importer.root / "a.csv").unlink()
    os.mkfifo(importer.root / "a.csv")
    with pytest.raises(FitdError, match="changed during the import"):
        importer.read()


def test_a_file_that_is_written_during_the_reading_is_refused(importer, monkeypatch):
    def write_and_read(*arguments, read=readers.read):
        (importer.root / "a.csv").write_text("public,n\n5,6\n7,8\n")
        return read(*arguments)

    monkeypatch.setattr(readers, "read", write_and_read)
    importer.list("a.csv")
    with pytest.raises(FitdError, match="changed during the import"):
        importer.read()


def test_copies_that_would_not_fit_are_not_begun(importer, monkeypatch, tmp_path):
    monkeypatch.setattr(folders, "_OPEN_FILES", tmp_path / "absent")
    nearly_full = shutil.disk_usage(tmp_path)._replace(free=10)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    importer.list("a.csv")
    with pytest.raises(DiskFullError):
        importer.read()
