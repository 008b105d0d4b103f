"""The client and the commands make one dataset of a glob, by uploading or by importing it."""

import json

import pytest
from click.testing import CliRunner

import fitd
from fitd.cli import main
from fitd.cli.commands.datasets import get_or_upload
from fitd.errors import InvalidInputError
from service.files.locations import ImportRoots

PARTS = {"train": 3, "test": 2}


@pytest.fixture
def client(serve, tmp_path, monkeypatch):
    for part, rows in PARTS.items():
        (tmp_path / "in" / part).mkdir(parents=True)
        (tmp_path / "in" / part / f"{rows}.csv").write_text("a,b\n" + "1,2\n" * rows)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FITD_URL", str(serve(import_roots=ImportRoots.parse("in")).base_url))
    with fitd.Client() as client:
        yield client


def test_an_uploaded_glob_keeps_the_names_of_its_folders(client):
    assert client.upload("in/*/*.csv").parts == PARTS
    assert get_or_upload(client, ["in/**"], {}).parts == PARTS
    with pytest.raises(InvalidInputError, match="no file or folder"):
        client.upload("in/*.csv")
    with pytest.raises(InvalidInputError, match="import_dataset"):
        client.upload("s3://bucket/*.csv")


def test_a_glob_is_imported_with_the_options_of_an_upload(client, tmp_path):
    url = f"{tmp_path.as_uri()}/in/*/*.csv"
    result = CliRunner().invoke(main, ["import", url, "--name=n", "--columns=x,y", "--json"])
    dataset = json.loads(result.stdout)
    assert (dataset["parts"], dataset["columns"][0]["name"]) == (PARTS, "x")
    assert url in CliRunner().invoke(main, ["show", dataset["id"]]).stdout
    assert get_or_upload(client, [url], {"sheet": 1}).imported_from == [url]
