"""The dashboard on a service with a fake worker, so that each test controls what happens."""

import json
import re
import subprocess

import pytest
from playwright.sync_api import Error, expect

from service import access
from tests.support import fake_worker
from tests.support.cluster import until
from tests.support.fake_worker import epoch

UNSAFE = 'it\'s <i>$(touch made)</i> `touch made` \\ "!" \u009b'


@pytest.fixture
def api(serve):
    return serve()


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def expect_status(page, status):
    expect(page.locator(".heading .status")).to_have_text(status)


def expect_readout(page, key, text):
    page.get_by_role("img", name=re.compile("^loss")).press(key)
    expect(page.locator(".readout")).to_have_text(text)


def succeed(worker, files, epochs=1):
    stored = {name: worker.put(content.encode()).json() for name, content in files.items()}
    worker.report(fake_worker.success(stored, epochs)).raise_for_status()


def run_curl(command, folder):
    environment = {"PATH": "/usr/local/bin:/usr/bin:/bin"}
    result = subprocess.run(["sh", "-c", command], cwd=folder, env=environment, capture_output=True)
    return json.loads(result.stdout)


def test_an_epoch_that_comes_again_replaces_the_earlier_one(page, api, spec, worker):
    page.goto(f"/#/jobs/{api.submit(spec)}")
    expect(page.get_by_text("No epochs yet")).to_be_visible()
    worker.claim()
    worker.report(epoch(1, 0.9), epoch(2, 0.8), epoch(3, None), epoch(4, 0.6))
    expect_readout(page, "End", "epoch 4train0.6")
    expect_readout(page, "ArrowLeft", "epoch 3train–")  # noqa: RUF001
    expect_readout(page, "ArrowLeft", "epoch 2train0.8")
    worker.report(fake_worker.failure(retry=True))
    worker.claim()
    worker.report(epoch(2, 0.25))
    expect(page.locator(".readout")).to_have_text("epoch 2train0.25")
    worker.succeed(epochs=2)
    expect(page.locator("fitd-chart").get_by_text("4", exact=True)).to_have_count(0)
    expect_readout(page, "End", "epoch 2train0.25")


def test_a_long_curve_is_thinned_but_keeps_its_spikes(page):
    page.goto("/")
    path = page.evaluate(
        """async () => {
            const { linePath } = await import("./assets/charts/marks.js");
            const xs = Array.from({ length: 100000 }, (_, index) => index);
            const ys = xs.map((x) => (x === 54321 ? 777 : x % 3));
            return linePath({ xs, ys }, { place: (x) => x / 200 }, { place: (y) => y }, {});
        }"""
    )
    assert 490 <= path.count("L") <= 500
    assert path.count("V777.0") == 1


def test_pause_resume_fail_retry_and_delete(page, api, spec, worker):
    job = api.submit(spec)
    worker.claim()
    page.goto(f"/#/jobs/{job}")
    button(page, "Pause").click()
    expect_status(page, "pausing")
    worker.report(fake_worker.HANDED_BACK)
    expect_status(page, "paused")
    button(page, "Resume").click()
    expect_status(page, "queued")
    worker.claim()
    warning = {"kind": "warned", "notice": {"code": "odd", "message": UNSAFE}}
    worker.report(warning, {"kind": "log", "text": UNSAFE}, fake_worker.failure(retry=False))
    expect(page.get_by_role("alert")).to_have_text("It broke.Mend.diverged")
    expect(page.locator(".notice.warning p")).to_have_text(UNSAFE)
    expect(page.locator(".log")).to_have_text(UNSAFE)

    button(page, "Retry").click()
    expect_status(page, "queued")
    page.get_by_role("link", name=job).click()
    button(page, "Delete").click()
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert api.job(job)["status"] == "failed"
    button(page, "Delete").click()
    button(page, "Delete the job").click()
    expect(page.get_by_role("region", name="Queue")).to_contain_text("1 queued")
    expect(page.get_by_role("region", name="Workers")).to_contain_text("stand-in")
    assert api.get(f"/v1/jobs/{job}").status_code == 404


def test_imbalanced_classes_are_judged_by_their_auc(page, api, spec, worker):
    baseline = {"method": "most common class", "accuracy": 0.92, "roc_auc": 0.5}
    part = {"accuracy": 0.92, "roc_auc": 0.86, "baseline": baseline, "classes": []}
    job = api.submit(spec)
    worker.claim()
    succeed(worker, {"report.json": json.dumps({"validation": part, "test": part})})
    page.goto(f"/#/jobs/{job}")
    expect(page.locator(".tiles")).to_contain_text("36.0 points above the baseline's 0.5")
    expect(page.locator(".tiles")).not_to_contain_text("no better")


def test_results_of_other_shapes(page, api, spec, worker):
    """No confusion matrix, no predictions, and an artifact that the dashboard has not heard of."""
    classes = [{"label": UNSAFE, "rows": 3, "iou": 0.5}]
    part = {"accuracy": 0.4, "baseline": {"method": "none", "accuracy": 0.5}, "classes": classes}
    numbers = {"mae": 1, "baseline": {"method": "median", "mae": 4}, "residuals": {"p50": 0.125}}
    job = api.submit(spec)
    worker.claim()
    succeed(worker, {"report.json": json.dumps({"test": part, "validation": numbers}), "a.b": "c"})
    page.goto(f"/#/jobs/{job}")
    findings = page.get_by_role("region", name="Test rows")
    expect(findings.get_by_role("cell")).to_have_text([UNSAFE, "3", "0.5000"])
    expect(page.locator(".tiles")).to_contain_text("no better than the baseline's 0.5")
    expect(page.locator(".tiles")).to_contain_text("75% below the baseline's 4")
    expect(page.get_by_role("link", name="a.b")).to_be_visible()
    button(page, "validation").click()
    expect(page.get_by_role("row", name="50th percentile 0.125")).to_be_visible()


def test_each_of_several_outputs_has_its_own_findings(page, api, spec, worker):
    classes = [{"label": "flat", "rows": 3, "f1": 0.5}]
    kind = {"accuracy": 0.9, "baseline": {"method": "most", "accuracy": 0.5}, "classes": classes}
    price = {"mae": 1, "baseline": {"method": "median", "mae": 4}, "residuals": {"p50": 0.125}}
    job = api.submit(spec)
    worker.claim()
    report = json.dumps({"test": {"outputs": {"kind": kind, "price": price}}})
    lines = "row,split,kind_truth,price_truth,price_prediction\n1,test,flat,3,4\n2,test,flat,9,8\n"
    succeed(worker, {"report.json": report, "predictions.csv": lines})
    page.goto(f"/#/jobs/{job}")
    expect(page.locator(".tiles")).to_contain_text("test kind_accuracy0.900040.0 points above")
    expect(page.locator(".tiles")).to_contain_text("75% below the baseline's 4")
    findings = page.get_by_role("region", name="Test rows")
    expect(findings.get_by_role("cell").first).to_have_text("flat")
    button(page, "price").click()
    expect(findings.get_by_role("row", name="50th percentile 0.125")).to_be_visible()
    expect(findings.locator("svg")).to_have_count(1)


def test_the_form_marks_errors_at_their_fields_and_its_curl_submits(page, api, spec, tmp_path):
    page.refusals = {"422"}
    page.goto("/#/new")
    epochs, editor = page.get_by_label("Epochs"), page.get_by_label("Full spec")
    epochs.fill("0")
    button(page, "Submit the job").click()
    expect(epochs).to_have_accessible_description(re.compile("Give 1 or more"))
    expect(epochs).to_be_focused()
    editor.fill("{")
    expect(editor).to_have_accessible_description(re.compile("not JSON"))
    editor.fill(json.dumps({**spec, "epochs": 7, "shufle": True}))
    expect(editor).to_have_accessible_description(re.compile("Did you mean 'shuffle'"))
    expect(epochs).to_have_value("7")
    editor.fill(json.dumps(spec))
    page.get_by_label("Learning rate").press_sequentially("0.005", delay=30)
    page.get_by_label("Name").fill(UNSAFE)

    command = page.get_by_role("group", name="the curl command")
    expect(command).to_contain_text("touch made")
    assert "\u009b" not in command.text_content()
    job = run_curl(command.text_content(), tmp_path)
    assert (job["name"], job["spec"]["optimizer"]["learning_rate"]) == (UNSAFE, 0.005)
    assert not (tmp_path / "made").exists()


def test_a_refused_upload_says_why_and_keeps_the_form(page):
    page.refusals = {"422"}
    page.goto("/#/datasets")
    file = {"name": "a.csv", "mimeType": "text/csv", "buffer": b"a,b\n1,2\n"}
    page.get_by_label("Files").set_input_files(file)
    name = page.get_by_label("Name", exact=True)
    name.fill("digits")
    button(page, "Upload").click()
    expect(name).to_have_accessible_description(re.compile("reserved"))
    expect(name).to_have_value("digits")


def test_a_sweeps_trials_are_ranked_and_fit_a_narrow_screen(page, api, spec, worker):
    parameters = {"batch_size": {"values": [8, 16, 32]}}
    sweep = {"job": spec, "method": "grid", "objective": "loss", "parameters": parameters}
    api.json("POST", "/v1/sweeps", json={**sweep, "name": UNSAFE * 9})
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto("/#/sweeps")
    page.get_by_role("link", name=UNSAFE).click()
    for loss in (0.7, 0.2):
        worker.claim()
        worker.report(epoch(1, loss))
        worker.succeed()
    objectives = page.get_by_role("region", name="Trials").locator("td:nth-child(3)")
    expect(objectives).to_contain_text(["0.2", "0.7"])
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    button(page, "Cancel").click()
    button(page, "Cancel the sweep").click()
    expect_status(page, "cancelled")


def test_signing_in_shows_only_the_controls_that_the_role_can_use(page, api, spec):
    job = api.submit(spec)
    with api.service.db.writing() as tx:
        tokens = {role: access.create_token(tx, role, role) for role in ("reader", "user", "admin")}
    until(lambda: api.json("GET", "/session")["locked"])

    def sign_in(token):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")

    page.refusals = {"401"}
    page.goto(f"/#/jobs/{job}")
    sign_in("fitd_wrong")
    expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")
    for role, controls in [("reader", []), ("user", ["Clone"])]:
        sign_in(tokens[role])
        expect_status(page, "queued")
        expect(page.locator(".heading .button")).to_have_text(controls)
        button(page, "Sign out").click()

    sign_in(tokens["admin"])
    button(page, "Pause").click()
    expect_status(page, "paused")
    page.reload()
    expect_status(page, "paused")
    assert page.evaluate("[document.cookie, localStorage.length]") == ["", 0]
    with api.service.db.writing() as tx:
        access.revoke_tokens(tx, "admin")
    expect(page.get_by_label("Token")).to_be_focused()


def test_the_list_is_filtered_and_paged(page, api, spec):
    for number in range(26):
        api.submit({**spec, "name": f"run {number} & co"})
    page.goto("/")
    names = page.get_by_role("region", name="All jobs").locator("tbody a")
    page.get_by_role("link", name="Older").click()
    expect(names).to_have_text(["run 0 & co"])
    search = page.get_by_role("searchbox")
    search.fill("run 7 & co")
    search.press("Enter")
    expect(names).to_have_text(["run 7 & co"])
    expect(search).to_be_focused()
    page.get_by_label("Status").select_option("failed")
    page.get_by_role("link", name="Show every job").click()
    expect(names).to_have_count(25)
    expect(search).to_have_value("")


def test_a_page_survives_an_outage(page):
    page.refusals = {"ERR_CONNECTION_REFUSED"}
    page.route("**/v1/**", lambda route: route.abort("connectionrefused"))
    page.goto("/")
    expect(page.get_by_text("fitd does not answer")).to_be_visible()
    page.unroute("**/v1/**")
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    expect(page.get_by_text("fitd does not answer")).to_have_count(0)


def test_the_theme_is_remembered_and_the_policy_refuses_markup(page):
    page.goto("/#/nowhere")
    expect(page.get_by_text("There is no such page.")).to_be_visible()
    button(page, "Switch between light and dark").press("Enter")
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    unwatched = page.context.new_page()
    unwatched.goto("/")
    with pytest.raises(Error, match="TrustedHTML"):
        unwatched.evaluate("document.body.innerHTML = '<b>markup</b>'")


def test_the_reference_has_every_route_and_its_curl_runs(page, api, tmp_path):
    paths = api.json("GET", "/openapi.json")["paths"]
    page.goto("/docs")
    routes = [f"{method.upper()}{path}" for path in paths for method in paths[path]]
    expect(page.locator("section h3")).to_have_count(len(routes))
    assert sorted(page.locator("section h3").all_text_contents()) == sorted(routes)
    listing = page.get_by_role("region", name="GET /v1/datasets", exact=True)
    command = listing.get_by_role("group", name="the curl command").text_content()
    assert run_curl(command, tmp_path) == api.json("GET", "/v1/datasets")

    page.get_by_label("Filter").fill("validate")
    page.get_by_role("link", name="JobSpec", exact=True).first.click()
    expect(page.locator("#schema-JobSpec").get_by_text("batch_size_per_replica")).to_be_visible()
