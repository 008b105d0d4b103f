"""Fixtures for the acceptance tests, which use real fitd processes as a user would."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cluster import temporary


@pytest.fixture
def api(shared_cluster):
    return shared_cluster.api


@pytest.fixture
def cluster():
    """A cluster of the test's own, with no process started yet."""
    with temporary() as cluster:
        yield cluster


@pytest.fixture
def download(api, tmp_path):
    """Save a job's artifact to the test's folder, and return its path."""

    def download(job, name):
        (tmp_path / name).write_bytes(api.artifact(job["id"], name))
        return tmp_path / name

    return download


@pytest.fixture(scope="session")
def plugin(tmp_path_factory):
    """A folder for PYTHONPATH, in which the example plugin is installed."""
    site, source = tmp_path_factory.mktemp("site"), Path(__file__).parents[2] / "examples/plugin"
    install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-deps", "--offline"]
    flags = ["--no-build-isolation", "--python", sys.executable, "--target", site]
    subprocess.run([*install, *flags, source], check=True)
    return site


@pytest.fixture
def site(tmp_path):
    """Create a folder for PYTHONPATH, with `code` that each Python process runs as it starts."""

    def create(code):
        (folder := tmp_path / "site").mkdir()
        (folder / "sitecustomize.py").write_text(code)
        return folder

    return create
