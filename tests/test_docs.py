import json
import re
from pathlib import Path

import pytest

from service.limits import Limits

ROOT = Path(__file__).parents[1]


def test_the_specs_examples_are_accepted(api):
    job, sweep = re.findall(r"```json\n(.*?)```", (ROOT / "docs/spec.md").read_text(), re.DOTALL)
    assert api.post("/v1/jobs", json=json.loads(job)).status_code == 201
    assert api.post("/v1/sweeps", json=json.loads(sweep)).status_code == 201


def test_the_models_examples_are_accepted(api):
    examples = re.findall(r"```json\n(.*?)```", (ROOT / "docs/models.md").read_text(), re.DOTALL)
    assert [api.post("/v1/jobs", content=each).status_code for each in examples] == [201] * 2


def test_every_limit_is_documented():
    operations = (ROOT / "docs/operations.md").read_text()
    assert [name for name in Limits.model_fields if f"`{name}`" not in operations] == []


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
