"""Runs the code blocks of the guides, the README and the client pages against real processes.

A `python` or `sh` block runs as it is written. In a `console` block, a line that starts with `$ `
is a command and any other line is its expected output, in which `…` stands for any text. A line
with only `…` stands for any number of lines. The only change made is the service's port.
"""

import contextlib
import csv
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.cluster import FITD
from tests.support.numeric import assert_allclose

ROOT = Path(__file__).parents[2]
GUIDES, REFERENCE = ROOT / "docs/guides", ROOT / "docs/reference"


def code_blocks(page):
    """Return the page's fenced blocks in order, as `(language, code)`."""
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


def parse_transcript(blocks):
    """Return the shell script in the blocks, and a pattern for all that it should print."""
    script = pattern = ""
    for language, code in blocks:
        assert language in ("sh", "console"), f"A `{language}` block cannot be run in a shell."
        for line in code.splitlines():
            if language == "sh":
                script += line + "\n"
            elif line.startswith("$ "):
                script += line.removeprefix("$ ") + "\n"
            elif line == "…":
                pattern += r"(.*\n)*?"
            else:
                pattern += re.escape(line).replace("…", ".*") + "\n"
    return script, pattern


def run_in_shell(blocks, cluster):
    """Run the blocks in one shell, check that they print what they show, and return the output."""
    script, pattern = parse_transcript(blocks)
    path = f"{Path(FITD).parent}{os.pathsep}{os.environ['PATH']}"
    shell = subprocess.Popen(
        ["bash", "-eo", "pipefail", "-c", script.replace(":8000", f":{cluster.port}")],
        env=cluster.environment | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        output, _ = shell.communicate()
    finally:
        # A script that fails halfway leaves its background processes running.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    assert shell.returncode == 0, output
    assert re.fullmatch(pattern, output), output
    return output


@pytest.fixture(autouse=True)
def _empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_in_python(shared_cluster, monkeypatch):
    """A function that runs a page's blocks as one program, and returns its variables."""
    monkeypatch.setenv("FITD_URL", shared_cluster.url)
    variables = {}

    def run(page):
        for language, code in code_blocks(page):
            assert language == "python", f"A `{language}` block cannot be run in Python."
            exec(code, variables)
        return variables

    yield run
    if "client" in variables:
        variables["client"].close()


def test_every_guide_has_a_test():
    source = Path(__file__).read_text()
    assert [page.name for page in GUIDES.iterdir() if f'"{page.name}"' not in source] == []


def test_the_readme_transcripts_are_true(shared_cluster):
    blocks = code_blocks(ROOT / "README.md")
    run_in_shell([block for block in blocks if block[0] == "console"], shared_cluster)
    assert Path("digits.weights.h5").read_bytes().startswith(b"\x89HDF")


def test_the_table_guide_predicts_prices(shared_cluster):
    run_in_shell(code_blocks(GUIDES / "table-with-curl.md"), shared_cluster)
    rows = csv.DictReader(Path("prices.csv").read_text().splitlines())
    assert [float(row["value"]) for row in rows] == pytest.approx([280_000, 200_000], rel=0.1)
    assert Path("bundle.zip").read_bytes().startswith(b"PK")


def test_the_churn_guide_flags_the_customers_at_risk(shared_cluster):
    run_in_shell(code_blocks(GUIDES / "churn.md"), shared_cluster)
    report = json.loads(Path("model/report.json").read_text())
    threshold = report["test"]["threshold"]
    assert threshold["value"] == report["validation"]["threshold"]["value"]
    assert threshold["recall"] > 0.5
    assert report["test"]["calibration"]["expected_calibration_error"] < 0.08


def test_the_image_guide_labels_unseen_images(shared_cluster):
    run_in_shell(code_blocks(GUIDES / "images-from-the-command-line.md"), shared_cluster)
    assert {"model.keras", "predictions.csv"} <= {path.name for path in Path("model").iterdir()}


@pytest.mark.usefixtures("keras")
def test_the_keras_guide_gets_its_model_back_trained(run_in_python):
    variables = run_in_python(GUIDES / "keras-model-from-python.md")
    model, trained, job, x = (variables[name] for name in ("model", "trained", "job", "x"))
    assert trained.count_params() == model.count_params()
    served = [list(prediction["probabilities"].values()) for prediction in job.predict(x)]
    assert_allclose(trained.predict(x, verbose=0), served, atol=1e-5, rtol=1e-7)


def test_the_forecast_guide_predicts_the_weekend_peak(run_in_python):
    week = run_in_python(GUIDES / "forecast-and-sweep.md")["week"]
    sales = [day["values"]["sales"] for day in week]
    assert sales == pytest.approx([118] * 5 + [158] * 2, abs=12)


def test_the_store_guide_predicts_the_promotion_and_a_new_store(run_in_python):
    found = run_in_python(GUIDES / "store-sales.md")
    assert found["backtest"]["mase"] < 0.6 * found["backtest"]["baseline"]["mase"]
    assert 0.75 < found["backtest"]["coverage"] < 0.9
    week = [200, 200, 400, 200, 200, 300, 300]
    assert_allclose([day["values"]["sales"] for day in found["milk"][:7]], week, rtol=0.15)
    new = [day["values"]["sales"] / 2 for day in found["new"] if day["series"]["item"] == "milk"]
    assert_allclose(new[:7], week, rtol=0.25)
    assert [one["code"] for one in found["new"].warnings] == ["unseen_category", "short_history"]


@pytest.mark.long
def test_the_team_guide_runs_a_service_with_tokens_and_a_worker(cluster):
    run_in_shell(code_blocks(GUIDES / "running-for-a-team.md"), cluster)
    assert Path("backup-monday/fitd.db").exists()


def test_the_command_line_page_transcripts_are_true(shared_cluster):
    output = run_in_shell(code_blocks(REFERENCE / "command-line.md"), shared_cluster)
    assert float(re.search(r"new,(.*)", output)[1]) == pytest.approx(300_000, rel=0.1)


def test_the_python_page_examples_run(run_in_python):
    curves = run_in_python(REFERENCE / "python.md")["curves"]
    assert curves.index.tolist() == list(range(1, 21))
