"""Datasets that are imported from the operator's folders, and requests that only look like it."""

import asyncio
import hashlib
import json
import os
import shutil

import pytest
from PIL import Image

from fitd.errors import InvalidInputError
from service import access
from service.datasets import intake
from service.files.locations import ImportRoots
from tests.support.cluster import until
from tests.support.samples import codes, refusal

TABLE = b"a,b\n1,2\n3,4\n"


def write(path, content=TABLE):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


@pytest.fixture
def root(tmp_path):
    return write(tmp_path / "in/t.csv").parent


@pytest.fixture
def start(serve, root):
    return lambda roots=root, **settings: serve(
        import_roots=ImportRoots.parse(str(roots)), **settings
    )


@pytest.fixture
def api(start):
    return start()


def post(api, source, headers=None, **fields):
    source = list(map(str, source)) if isinstance(source, list) else str(source)
    return api.post("/v1/datasets", json={"from": source, **fields}, headers=headers)


def made(api):
    return [row["id"] for row in api.json("GET", "/v1/datasets")["data"] if row["filenames"]]


def test_a_file_is_imported_with_its_options_and_is_then_no_longer_needed(api, root):
    content = b"".join(b"%d;%d\n" % (n % 7, n % 2) for n in range(40))
    file = write(root / "a b.csv", content)
    response = post(api, file.as_uri(), name="pairs", header=False, columns=["x", "y"])
    dataset = response.json()
    assert (response.status_code, dataset["rows"], dataset["bytes"]) == (201, 40, len(content))
    assert (dataset["imported_from"], dataset["filenames"]) == ([file.as_uri()], ["a b.csv"])
    assert dataset["sha256"] == hashlib.sha256(file.read_bytes()).hexdigest()
    assert api.json("GET", "/v1/catalog")["import_roots"] == [str(root)]
    file.unlink()
    assert api.submit({"data": {"dataset": "pairs", "target": "y"}})


def test_folders_name_parts_and_classes_and_a_pipe_is_skipped(api, root):
    for n, folder in enumerate(["train/cat", "train/dog", "test/cat"] * 2):
        Image.new("L", (4, 4), n).save(write(root / "pets" / folder / f"{n}.png"))
    os.mkfifo(pipe := root / "pets/train/cat/pipe.png")
    dataset = post(api, [root / "pets/train", root / "pets/test"]).json()
    assert (dataset["parts"], dataset["classes"]) == ({"train": 4, "test": 2}, ["cat", "dog"])
    assert "skipped_files" in codes(dataset)
    assert refusal(post(api, pipe))[:2] == ("source_not_found", "/from")


def test_nothing_is_allowed_by_default_and_the_refusal_says_how_to_allow_it(serve, root):
    code, _, detail = refusal(post(serve(), root / "t.csv"), 403)
    assert (code, "--import-roots" in detail) == ("import_not_allowed", True)


def test_a_path_outside_gets_the_same_refusal_whether_or_not_it_exists(api, root, tmp_path):
    (root / "link").symlink_to(tmp_path / "in2")
    (root / "folder").mkdir()
    (root / "folder/t.csv").symlink_to(tmp_path / "in2/t.csv")
    sources = [
        tmp_path / "in2/t.csv",
        tmp_path / "in*/t.csv",
        root / "../in2/t.csv",
        f"{root.as_uri()}/%2e%2e%2fin2/t.csv",
        root / "link/t.csv",
        root / "folder",
        root / "**/*.csv",
        [root / "t.csv", tmp_path / "in2/t.csv"],
        "in/t.csv",
        f"{root}/t.csv\0",
    ]
    absent = [refusal(post(api, source), 403) for source in sources]
    write(tmp_path / "in2/t.csv")
    assert [refusal(post(api, source), 403) for source in sources] == absent
    assert {problem[:2] for problem in absent} == {("import_not_allowed", "/from")}
    assert made(api) == []


def test_the_services_own_files_are_never_imported(start, root):
    own = {"storage_url": (root / "store").as_uri(), "database_url": f"sqlite:///{root}/own.db"}
    api = start(data_dir=root / "data", **own)
    write(root / "data/test.csv")
    assert post(api, root).json()["filenames"] == ["t.csv"]
    (root / "link").symlink_to(root / "store")
    for name in ("data", "data/test.csv", "store/datasets/**", "own.db", "own.db-wal", "link"):
        assert refusal(post(api, root / name), 403)[0] == "import_not_allowed"


def test_limits_apply_before_anything_is_read(start, root):
    api = start(limits={"upload_bytes": 1000, "archive_entries": 3})
    for n in range(4):
        write(root / f"many/{n}.csv", b"\0")
    write(root / "large.csv", b"\0" * 1001)
    assert "FITD_MAX_ARCHIVE_ENTRIES" in refusal(post(api, root / "many/*"), 413)[2]
    assert "FITD_MAX_UPLOAD_BYTES" in refusal(post(api, root / "large.csv"), 413)[2]


@pytest.mark.parametrize("threshold", ["LARGE_IMPORT_BYTES", "LARGE_IMPORT_FILES"])
def test_a_large_import_is_accepted_at_once_and_survives_a_restart(
    start, root, monkeypatch, threshold
):
    monkeypatch.setattr(intake, threshold, 0)
    monkeypatch.setattr(intake, "UPLOAD_WAIT_SECONDS", 3600)
    first = start()
    run = first.service.upload_runner.run

    def only_list(work, *arguments):
        return run(work, *arguments) if work.__name__ == "list_files" else asyncio.sleep(3600)

    monkeypatch.setattr(first.service.upload_runner, "run", only_list)
    response = post(first, root / "*.csv")
    assert (response.status_code, response.json()["bytes"]) == (202, len(TABLE))
    assert first.service.files.store.list_names("datasets") == []
    first.stop()
    assert start().json("GET", response.headers["Location"] + "?wait=60")["rows"] == 2


def test_an_idempotency_key_imports_once_and_is_free_again_after_a_refusal(api, root):
    key = {"Idempotency-Key": "k"}
    assert refusal(post(api, root / "*.tsv", key))[0] == "source_not_found"
    assert post(api, root / "t.csv", key).json() == post(api, root / "t.csv", key).json()
    assert len(made(api)) == 1
    assert refusal(post(api, root, key))[0] == "idempotency_key_reused"


def test_a_reader_may_not_import_and_a_user_owns_the_dataset(api, root):
    with api.service.db.writing() as tx:
        tokens = [access.create_token(tx, role, role) for role in ("reader", "user")]
    reader, user = ({"Authorization": f"Bearer {token}"} for token in tokens)
    until(lambda: api.get("/v1/jobs").status_code == 401)
    assert refusal(post(api, root, reader), 403)[0] == "forbidden"
    assert post(api, root, user).json()["owner"] == "user"


def test_an_import_is_refused_while_the_disk_is_full(start, root, monkeypatch):
    api = start(database_url=None)
    full = shutil.disk_usage(root)._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    assert refusal(post(api, root), 507)[0] == "disk_full"


def test_json_tables_are_still_uploads_and_an_import_needs_no_content_type(api, root):
    url, rows = str(root / "t.csv"), [{"a": 1}, {"a": 2}, {"a": 3}]
    tables = [rows, [{"from": url}] * 3, {"from": url, "data": rows}, {"from": "Ann", "to": "Bo"}]
    datasets = [api.json("POST", "/v1/datasets", json=table) for table in tables]
    datasets.append(api.json("POST", "/v1/datasets?filename=t.json", json={"from": url}))
    assert [(d["rows"], d["imported_from"]) for d in datasets] == [(3, None)] * 3 + [(1, None)] * 2

    as_curl = {"Content-Type": "application/x-www-form-urlencoded"}
    body = json.dumps({"from": url})
    dataset = api.json("POST", "/v1/datasets?name=t&header=false", content=body, headers=as_curl)
    assert (dataset["imported_from"], dataset["name"], dataset["rows"]) == ([url], "t", 3)
    assert refusal(post(api, url, delimeter=";"))[1] == "/delimeter"
    assert refusal(post(api, []))[1] == "/from"


@pytest.mark.parametrize("text", ["ftp://host/x", "s3://key:secret@bucket", "/data/*", "s3://"])
def test_a_root_that_is_not_a_folder_or_a_prefix_is_refused(text):
    with pytest.raises(InvalidInputError, match="not a folder or a bucket prefix"):
        ImportRoots.parse(f"/data,{text}")
