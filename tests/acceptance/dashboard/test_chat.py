"""Chat datasets, their forms and their jobs, and the box to chat with the result."""

import contextlib
import json
import re

import pytest
from playwright.sync_api import expect

from fitd.protocol import online
from tests.support import samples
from tests.support.conversations import as_lines, sums, turns
from tests.support.fake_worker import FakeOnlineWorker
from tests.support.pages import (
    PHONE,
    UNSAFE,
    button,
    card,
    expect_no_sideways_scrolling,
    field,
    submit,
    succeed,
)

MARKUP = "<img src=x onerror=alert(1)>\n  **second** line"


@pytest.fixture
def api(serve, model_dir):
    return serve(model_dir=model_dir)


@pytest.fixture
def chats(api):
    first = turns(MARKUP, "x" * 150, weight=0) + turns("And?", "No.")
    return samples.upload(api, as_lines([first, *sums(9)]), name="chats")


@pytest.fixture
def chat_spec(chats):
    return {"data": {"dataset": chats, "validation_split": 0.2}, "model": {"pretrained": "chat"}}


@pytest.fixture
def tuned(api, worker, chat_spec):
    """The id of a chat job that has succeeded."""
    checked = api.json("POST", "/v1/jobs/validate", json=chat_spec)
    job = api.submit(chat_spec)
    worker.device["pretrained"] = True
    worker.claim()
    report = {
        "tokens": {"train": {"tokens": 1234, "trained_tokens": 321, "longest": 99}},
        "pretrained": {"name": "chat", "commit": "0" * 40, "license": "mit", "tune": "lora"},
    }
    files = {"report.json": report, "preprocessing.json": checked["preprocessing"]}
    succeed(
        worker,
        files | {"adapter.zip": "adapter"},
        rows=checked["rows"],
        scores={"validation": {"loss": 0.5, "accuracy": 0.75}},
        initial_metrics={"val_loss": 2.5, "val_accuracy": 0.25},
    )
    return job


class Model:
    """Plays the worker that answers the page's messages."""

    def __init__(self, api, stack):
        self.worker = FakeOnlineWorker(api, stack, pretrained=True)

    def hear(self):
        self.question, body = self.worker.receive()
        return json.loads(body)["rows"][0]

    def say(self, text):
        self.worker.socket.send(online.pack(online.Piece(number=self.question.number, text=text)))

    def finish(self, reason="stop"):
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        message = {"role": "assistant", "content": ""}
        prediction = {"message": message, "finish_reason": reason, "usage": usage}
        self.worker.answer(self.question, json.dumps({"predictions": [prediction]}).encode())

    def expect_to_be_stopped(self):
        assert self.worker.receive()[0] == online.Cancel(number=self.question.number)


@pytest.fixture
def named(api, tuned):
    api.post("/v1/models/sums/versions", json={"job": tuned}).raise_for_status()
    return "sums"


@pytest.fixture
def model(api):
    with contextlib.ExitStack() as stack:
        yield Model(api, stack)


def send(page, text):
    expect(button(page, "Stop")).to_have_count(0)
    field(page, "Message").fill(text)
    field(page, "Message").press("Enter")


def test_conversations_are_shown_as_text_and_lead_to_a_job(page, api, chats):
    page.set_viewport_size(PHONE)
    page.goto(f"/#/datasets/{chats}")
    shown = card(page, "First conversations").locator(".turn")
    expect(shown).to_have_count(22)
    assert shown.first.locator("p").inner_text() == MARKUP
    expect(shown.nth(1)).to_contain_text("assistant · not trained on")
    expect(page.get_by_role("region")).to_have_count(2)
    expect_no_sideways_scrolling(page)

    page.get_by_role("link", name="Train on it").click()
    expect(card(page, "Model")).to_contain_text("may download the model that “auto” stands for")
    expect(field(page, "Target").or_(field(page, "Folds"))).to_have_count(0)
    field(page, "Pretrained model").fill("chat")
    field(page, "LoRA rank").fill("4")
    field(page, "Merged model").select_option("huggingface")
    expect(card(page, "Model")).to_contain_text("lora (rank 4, alpha 8)")
    spec = {"data": {"dataset": chats}, "model": {"pretrained": "chat", "lora": {"rank": 4}}}
    checked = api.json("POST", "/v1/jobs/validate", json=spec)
    counts = map(str, checked["preprocessing"]["chat"]["counts"]["train"].values())
    cells = card(page, "Model").get_by_role("row", name="train").get_by_role("cell")
    expect(cells).to_have_text(["train", *counts])
    assert api.job(submit(page))["submitted_spec"] == spec | {"exports": ["huggingface"]}
    expect(page.locator(".notice.info")).to_contain_text("tokens in 10 conversations")

    page.get_by_role("link", name="Clone").click()
    expect(field(page, "LoRA rank")).to_have_value("4")
    field(page, "Tune").select_option("all")
    assert api.job(submit(page))["submitted_spec"]["model"] == {"pretrained": "chat", "tune": "all"}


def test_a_sweeps_model_and_range_follow_the_kind_of_its_dataset(page, api, chats, spec):
    page.goto("/#/sweeps/new")
    page.get_by_role("combobox", name="Model").select_option("mlp")
    field(page, "Dataset").select_option(chats)
    expect(field(page, "To")).to_have_value("0.002")
    field(page, "Pretrained model").fill("chat")
    field(page, "Pretrained model").blur()
    field(page, "Dataset").select_option(spec["data"]["dataset"])
    expect(field(page, "To")).to_have_value("0.1")
    expect(page.get_by_role("combobox", name="Model")).to_have_value("mlp")
    field(page, "Dataset").select_option(chats)
    field(page, "Validation share").fill("0.2")
    field(page, "Trials").fill("2")
    field(page, "Another field to vary").fill("model.lora.rank")
    button(page, "Add").click()
    sweep = api.json("GET", f"/v1/sweeps/{submit(page, 'sweep')}")["spec"]
    assert sweep["job"]["model"]["pretrained"] == "chat"
    assert sweep["parameters"]["model.lora.rank"]["values"] == [4, 8, 16]


def test_a_jobs_page_has_what_suits_a_chat_model(page, tuned):
    page.refusals = {"409"}  # The form's check finds that the bundle is a fake.
    page.goto(f"/#/jobs/{tuned}")
    expect(card(page, "Tokens").get_by_role("cell")).to_have_text(["train", "1,234", "321", "99"])
    expect(page.locator(".tile").first).to_have_text(re.compile("0.5000per token; 2.500 before"))
    expect(card(page, "Scores")).to_contain_text("validation 2 conversations")
    expect(card(page, "Set-up")).to_contain_text("LicencemitTunedlora (rank 8, alpha 16)Optimizer")
    expect(card(page, "Downloads")).to_contain_text("adapter.zipThe LoRA adapter")
    expect(page.locator(".notice")).to_have_count(0)
    page.get_by_role("link", name="Train further").click()
    expect(field(page, "Pretrained model")).to_have_value("chat")
    expect(field(page, "Start from")).to_have_value(tuned)


def test_a_chat_streams_and_goes_on_by_keyboard(page, tuned, model):
    page.goto(f"/#/jobs/{tuned}")
    page.get_by_role("link", name="Chat with it").click()
    expect(field(page, "Message")).to_be_focused()
    for key in ("Enter", "a", "Shift+Enter", "b", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("log")).to_contain_text("waiting for the model")
    row = model.hear()
    assert (row["messages"], row["temperature"]) == (turns("a\nb"), 0)
    log, answer = page.get_by_role("log"), page.locator(".turn").last
    model.say(MARKUP)
    expect(answer).to_contain_text("writing…<img src=x")
    expect(log).to_have_attribute("aria-busy", "true")
    model.say(" é")
    model.finish("length")
    expect(answer).to_contain_text("cut off")
    assert answer.locator("p").inner_text() == f"{MARKUP} é"

    field(page, "System prompt").fill(UNSAFE)
    field(page, "Temperature").fill("0.7")
    send(page, "More")
    row = model.hear()
    earlier = [{"role": "system", "content": UNSAFE}, *turns("a\nb", f"{MARKUP} é", "More")]
    assert (row["messages"], row["temperature"]) == (earlier, 0.7)
    model.say("Well")
    expect(answer).to_contain_text("Well")
    page.keyboard.press("Escape")
    model.expect_to_be_stopped()
    expect(answer).to_have_text("assistant · stoppedWell")

    button(page, "Clear").press("Enter")
    expect(log).to_have_count(0)
    expect(field(page, "Message")).to_be_focused()
    send(page, "Anew")
    assert model.hear()["messages"][1:] == turns("Anew")
    button(page, "Stop").click()
    model.expect_to_be_stopped()
    expect(field(page, "Message")).to_have_value("Anew")
    expect(field(page, "Message")).to_be_focused()


def test_a_named_model_says_why_an_answer_failed_and_stops_when_it_is_left(page, named, model):
    page.refusals = {"400"}
    page.goto(f"/#/models/{named}")
    send(page, "Hello")
    model.hear()
    model.worker.answer(model.question, code="invalid")
    expect(page.get_by_role("alert")).to_contain_text("It broke.")
    expect(field(page, "Message")).to_have_value("Hello")

    send(page, "Again")
    assert model.hear()["messages"] == turns("Again")
    model.say("Half")
    expect(page.get_by_role("alert")).to_have_count(0)
    model.worker.answer(model.question, code="prediction_failed")
    expect(page.locator(".turn").last).to_have_text("assistant · broke offHalf")
    expect(page.get_by_role("alert")).to_contain_text("It broke.")

    for leave in (field(page, "Predict with").select_option, lambda _: page.goto("/#/")):
        send(page, "Once more")
        model.hear()
        leave("version=1")
        model.expect_to_be_stopped()
