"""Chat jobs, from a real service's claim to their artifacts."""

import json
import zipfile

import numpy as np
import pytest

from fitd.chat.messages import Message
from fitd.chat.tokenizer import ChatTokenizer
from fitd.chat.weights import read_adapters, read_tensors
from fitd.chat_bundle import UnpackedBundle
from fitd.protocol.training import HandedBack, Warned
from tests.support import decoder_cases, tiny_decoders
from tests.support.fake_worker import FakeWorker
from tests.support.local_jobs import LocalJob
from tests.support.numeric import assert_allclose, moved
from tests.support.samples import upload
from workers import failures
from workers.messages import SavedWeights

pytestmark = pytest.mark.engine

ROWS = [
    [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Not learned", "weight": 0},
        {"role": "user", "content": "?" * count},
        {"role": "assistant", "content": f"It is {count}."},
    ]
    for count in range(1, 13)
]


@pytest.fixture
def create(serve, model_dir, tmp_path):
    api = serve(model_dir=model_dir)
    worker = FakeWorker(api)
    worker.device["pretrained"] = True
    lines = "\n".join(json.dumps({"messages": messages}) for messages in ROWS)
    dataset = upload(api, lines.encode(), "chat.jsonl")

    def job(model=None, **fields):
        spec = {
            "data": {"dataset": dataset, "validation_dataset": dataset},
            "model": {"pretrained": "chat", **(model or {})},
            "optimizer": {"learning_rate": 0.01},
        }
        return LocalJob(
            api, worker, spec | {"epochs": 2, "batch_size": 4, "seed": 1} | fields, tmp_path
        )

    return job


def unpack(outcome):
    return UnpackedBundle.unpack(outcome.artifacts / "bundle.zip", outcome.artifacts.parent / "b")


def extract(path):
    with zipfile.ZipFile(path) as archive:
        archive.extractall(folder := path.with_suffix(""))
    return folder


def loss_of(bundle, weights):
    """Return the mean loss of the last answers, each with the token that ends its turn."""
    tokenizer_json = (bundle.model_folder / "tokenizer.json").read_text()
    tokenizer, losses = ChatTokenizer(bundle.model.template, tokenizer_json), []
    for *context, answer in ROWS:
        prompt = tokenizer.encode_prompt([Message(**message) for message in context])
        targets = [*answer["content"].encode(), tiny_decoders.END_OF_TURN_ID]
        logits = decoder_cases.logits(
            bundle.model.architecture, weights, prompt + targets, bundle.lora
        )
        logits = logits[len(prompt) - 1 : -1]
        losses.extend(np.log(np.exp(logits).sum(axis=1)) - logits[range(len(targets)), targets])
    return np.mean(losses)


@pytest.mark.parametrize("tune", ["lora", pytest.param("all", marks=pytest.mark.long)])
def test_each_download_has_the_loss_that_the_job_reports(one, create, model_dir, monkeypatch, tune):
    monkeypatch.setattr("workers.training.chat.files._SHARD_BYTES", 30_000)
    outcome = create({"tune": tune}, exports=["huggingface"]).run(one)
    result, bundle, folder = outcome.ending.result, unpack(outcome), outcome.artifacts
    decoder, loss = bundle.model.architecture, result.scores["validation"]["loss"]
    base = dict(read_tensors([model_dir / "chat/model.safetensors"], decoder.shapes()))
    assert_allclose(result.initial_metrics["val_loss"], loss_of(bundle, base), atol=1e-5)
    assert loss < result.initial_metrics["val_loss"] - 0.1

    if tune == "lora":
        own = base | read_adapters(extract(folder / "adapter.zip"), decoder, bundle.lora)
    else:
        own = dict(read_tensors([folder / "model.safetensors"], decoder.shapes()))
    merged = extract(folder / "huggingface.zip")
    weight_map = json.loads((merged / "model.safetensors.index.json").read_text())["weight_map"]
    exported = dict(read_tensors([merged / n for n in {*weight_map.values()}], decoder.shapes()))
    for weights in (own, exported, dict(bundle.merged_weights())):
        assert_allclose(loss_of(bundle, weights), loss, atol=1e-5)

    stop_ids = json.loads((merged / "generation_config.json").read_text())["eos_token_id"]
    assert tiny_decoders.END_OF_TURN_ID in stop_ids
    assert "chat_template" in json.loads((merged / "tokenizer_config.json").read_text())
    report = json.loads((folder / "report.json").read_text())
    assert (report["pretrained"]["license"], report["pretrained"]["tune"]) == ("apache-2.0", tune)
    assert report["tokens"]["train"]["trained_tokens"] == 9 * 9 + 3 * 10


@pytest.mark.long
@pytest.mark.parametrize("engine", ["one", "two"])
def test_a_resumed_job_ends_with_the_same_adapters(request, create, engine):
    engine = request.getfixturevalue(engine)
    job = create({"lora": {"dropout": 0.2}}, gradient_accumulation=2, batch_size=2, epochs=3)
    whole = job.run(engine)
    stopped = job.run(engine, stop_at_ping=1, pings_from_epoch=1)
    assert isinstance(stopped.ending, HandedBack)
    resumed = job.run(engine, checkpoint=stopped.checkpoints[-1])

    expected = unpack(whole).adapters()
    for name, values in unpack(resumed).adapters().items():
        assert_allclose(values, expected[name])
    assert stopped.history | resumed.history == whole.history
    with np.load(stopped.checkpoints[-1]) as stored:
        assert all("lora_" in name for name in stored.files if "model." in name)
    (best,) = stopped.of_type(SavedWeights)
    bundle = unpack(whole)
    adapters = read_adapters(extract(best.path), bundle.model.architecture, bundle.lora)
    loss = loss_of(bundle, dict(bundle.base_weights()) | adapters)
    assert_allclose(loss, whole.history[1]["val_loss"], atol=1e-5)


@pytest.mark.long
def test_the_base_model_is_kept_if_tuning_only_harms_it(one, create):
    outcome = create(optimizer={"type": "SGD", "learning_rate": 300}).run(one)
    bundle = unpack(outcome)
    assert [one.notice.code for one in outcome.of_type(Warned)] == ["start_kept"]
    weights = (
        dict(tensors).values() for tensors in (bundle.base_weights(), bundle.merged_weights())
    )
    assert (outcome.ending.result.epoch, any(moved(*weights))) == (0, False)


def test_running_out_of_memory_names_what_helps_a_chat_model(create):
    assert failures.out_of_memory(create({"tune": "all"}).claim).failure.hint.startswith("Use LoRA")
