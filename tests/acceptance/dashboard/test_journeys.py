"""The dashboard on a real `fitd up`, from a file to a model."""

import json
import re

from playwright.sync_api import expect

from tests.support import samples

MARKUP = "<img src=x onerror=alert(1)>"
LABELS = {"yes": "<b>yes</b>", "no": '<script>no("\'")</script>'}


def card(page, name):
    return page.get_by_role("region", name=name, exact=True)


def expect_as_plain_text(page, locator, text):
    expect(locator).to_contain_text(text)
    expect(page.locator("main img, main script")).to_have_count(0)


def submit(page):
    page.get_by_role("button", name="Submit the job").click()
    page.wait_for_url(re.compile("#/jobs/"))
    return page.url.rpartition("/")[2]


def test_upload_train_watch_cancel_compare_and_download(page, api, tmp_path):
    rows = [
        {MARKUP: LABELS[row["churn"]], "age": row["age"], "plan": row["plan"]}
        for row in samples.customers()
    ]
    (tmp_path / "churn.csv").write_bytes(samples.as_csv(rows))
    page.goto("/")
    page.get_by_role("link", name="Datasets").click()
    page.get_by_label("Files").set_input_files(tmp_path / "churn.csv")
    page.get_by_label("Name", exact=True).fill(f"{MARKUP} data")
    page.get_by_role("button", name="Upload").click()
    expect_as_plain_text(page, card(page, "Columns"), MARKUP)
    expect(page.get_by_role("heading", level=1)).to_have_text(f"{MARKUP} data")

    page.get_by_role("link", name="Train on it").click()
    page.get_by_label("Target").select_option(MARKUP)
    page.get_by_label("Name").fill(f"{MARKUP} long")
    page.get_by_label("Epochs").fill("100000")
    expect(card(page, "Model")).to_contain_text("100,000 epochs")
    expect(card(page, "Model")).to_contain_text("Dense")
    endless = submit(page)
    try:
        curve = page.locator("path.line[data-series=train]").first
        expect(curve).not_to_have_attribute("d", curve.get_attribute("d"))
        page.get_by_role("button", name="Cancel").click()
        page.get_by_role("button", name="Cancel the job").click()
        expect(page.locator(".heading .status")).to_have_text("cancelled")
    finally:
        api.act(endless, "cancel")

    page.get_by_role("link", name="Clone").click()
    page.get_by_label("Name").fill(f"{MARKUP} short")
    page.get_by_label("Epochs").fill("20")
    finished = submit(page)
    report = json.loads(api.artifact(api.finish(finished)["id"], "report.json"))["validation"]
    matrix = page.get_by_role("table", name="Confusion matrix")
    expect(matrix.get_by_role("rowheader")).to_have_text([c["label"] for c in report["classes"]])
    counts = [str(count) for row in report["confusion_matrix"] for count in row]
    expect(matrix.locator("tbody td")).to_have_text(counts)
    expect_as_plain_text(page, matrix, LABELS["no"])
    expect(page.locator(".tiles")).to_contain_text(
        f"baseline's {report['baseline']['accuracy']:.4g}"
    )
    expect(card(page, "Where the time went")).to_contain_text("compile")
    expect(card(page, "Log")).to_contain_text("kept the weights of epoch 20")
    with page.expect_download() as download:
        page.get_by_role("link", name="model.keras").click()
    assert download.value.suggested_filename == "model.keras"
    assert download.value.path().read_bytes() == api.artifact(finished, "model.keras")

    page.get_by_role("link", name="Jobs").click()
    for name in ("long", "short"):
        page.get_by_label(f"Compare {MARKUP} {name}").check()
    page.get_by_role("link", name="Compare 2 jobs").click()
    expect(page.locator("fitd-chart").first.locator("path[data-series]")).to_have_count(2)
    expect_as_plain_text(page, card(page, "Curves"), f"{MARKUP} short")
    differences = card(page, "Where the specs differ").get_by_role("cell")
    expect(differences).to_have_text(["epochs", "100000", "20"])


def test_a_forecast_is_drawn_against_the_truth(page, api):
    target = f'{MARKUP}, "m"'
    rows = [{"when": r["when"], "flow": r["flow"], target: r["level"]} for r in samples.tides()]
    rows = [{**row, "port": "Brest"} for row in rows] + [
        {**row, "port": "Cork", target: row[target] + 50} for row in rows[:300]
    ]
    forecast = {"time": "when", "series": "port", "window": 12, "horizon": 2}
    data = {"dataset": samples.upload(api, samples.as_csv(rows)), "target": ["flow", target]}
    spec = {"data": {**data, "forecast": forecast}, "model": {"preset": "mlp"}, "epochs": 1}
    page.goto(f"/#/jobs/{api.submit(spec)}")
    findings = card(page, "Validation rows")
    findings.get_by_label("Target").select_option(label=target)
    findings.get_by_label("Series").select_option("Cork")
    findings.get_by_role("img", name="forecast against the truth").press("End")
    readout = findings.locator(".readout")
    expect(readout).to_contain_text(rows[-1]["when"].replace("T", " "))
    expect(readout).to_contain_text(f"truth{rows[-1][target]:.4g}")
