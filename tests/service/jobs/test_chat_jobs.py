"""A chat job on the service's side: from a spec to what its worker is given, and what follows."""

import hashlib
import io
import json
import shutil

import numpy as np
import pytest

from fitd.chat.tokens import Conversations
from fitd.protocol.training import Claim
from service.jobs.resolution.chat.defaults import AUTOMATIC_MODELS
from service.operations.backup import backup, restore
from tests.support import chat_jobs, tiny_decoders, tiny_models
from tests.support.cluster import until
from tests.support.conversations import as_lines, sums, turns
from tests.support.fake_worker import FakeWorker, success
from tests.support.samples import as_csv, refusal, upload
from tests.support.tiny_decoders import END_OF_TURN_ID, EOS_ID
from workers.threads import in_background


@pytest.fixture
def models(tmp_path):
    tiny_decoders.write(tmp_path / "models/chat")
    return tmp_path / "models"


@pytest.fixture
def api(serve, models):
    return serve(model_dir=models)


@pytest.fixture
def worker(api):
    worker = FakeWorker(api)
    worker.device["pretrained"] = True
    return worker


@pytest.fixture
def spec(api):
    return {"data": {"dataset": upload(api, as_lines(sums(20)))}, "model": {"pretrained": "chat"}}


def validate(api, spec):
    return api.json("POST", "/v1/jobs/validate", json=spec)


def refuse(api, spec):
    return refusal(api.post("/v1/jobs", json=spec))


def changed(spec, **sections):
    return spec | {key: spec.get(key, {}) | fields for key, fields in sections.items()}


def read_answers(split, part):
    """Return the text of each conversation's targets. The tiny models' ids are bytes."""
    tokens, is_target, lengths = Conversations.from_arrays(np.load(io.BytesIO(split)), part)
    pieces = zip(*(np.split(a, np.cumsum(lengths)[:-1]) for a in (tokens, is_target)), strict=True)
    answers = [ids[mask].tolist() for ids, mask in pieces]
    assert {ids[-1] for ids in answers} == {END_OF_TURN_ID}
    return [bytes(ids[:-1]).decode() for ids in answers]


def finish(api, worker, spec, folder, weights="adapter.zip"):
    job = api.submit(spec)
    worker.claim()
    bundle = chat_jobs.write_bundle(folder.parent / "bundle.zip", folder).read_bytes()
    files = {"bundle.zip": worker.put(bundle).json(), weights: worker.put(b"trained").json()}
    worker.report(success(files)).raise_for_status()
    return job


def test_a_worker_gets_the_model_and_each_part_tokenized(api, worker, models):
    held_out = upload(api, as_lines([turns("Why?", "Because.")]))
    data = {"dataset": upload(api, as_lines(sums(100))), "test_dataset": held_out}
    job = api.submit({"data": data, "model": {"pretrained": "chat"}})
    claim = Claim.model_validate(worker.claim())
    plan, split = claim.data, worker.download(claim.data.split.sha256)

    rows = np.load(io.BytesIO(split))
    assert (len(rows["train"]), len(rows["validation"])) == (90, 10)
    assert sorted([*rows["train"], *rows["validation"]]) == list(range(100))
    for part in ("train", "validation"):
        assert read_answers(split, part) == [f"It is {2 * n}." for n in rows[part]]
    assert read_answers(split, "test") == ["Because."]

    counts = {"tokens": 32, "trained_tokens": 9, "longest": 32}
    assert plan.preprocessing.chat.counts["test"].model_dump() == counts
    (notice,) = api.job(job)["warnings"]
    assert "The test part has 32 tokens in 1 conversation; the loss counts 9" in notice["message"]
    assert plan.chat_model.template.stop_ids == (END_OF_TURN_ID, EOS_ID)
    assert plan.chat_model.template == plan.preprocessing.chat.template
    assert set(plan.chat_model.settings) == {"config.json", "tokenizer_config.json"}
    for name, file in plan.chat_model.settings.items():
        assert worker.download(file.sha256) == (models / "chat" / name).read_bytes()


def test_defaults_are_filled_in_and_the_result_can_be_submitted_again(api, spec):
    first = validate(api, spec)
    resolved = first["spec"]
    assert first["rows"] == {"train": 20}
    assert (resolved["model"]["tune"], resolved["model"]["layers"]) == ("lora", [])
    assert resolved["data"]["text"]["sequence_length"] == tiny_decoders.MAX_LENGTH
    assert (resolved["keep"], resolved["schedule"]["type"]) == ("last", "cosine")
    assert resolved["metrics"][0]["type"] == "Accuracy"
    assert first["summary"]["layers"][1]["parameters"] == 2 * 8 * (64 + 48 + 48 + 64 + 3 * 80)
    assert first["pretrained"]["architecture"]["model_type"] == "llama"
    assert validate(api, resolved) == first

    full = validate(api, changed(spec, model={"tune": "all"}, data={"validation_split": 0.25}))
    assert (full["rows"], full["spec"]["keep"]) == ({"train": 15, "validation": 5}, "best")
    assert full["spec"]["optimizer"]["learning_rate"] < resolved["optimizer"]["learning_rate"]
    assert validate(api, full["spec"]) == full


def test_every_field_that_means_nothing_for_chat_is_named(api, spec):
    data = {"target": "messages", "split_by": "id", "text": {"tf_idf": True}}
    others = {"folds": 3, "class_weight": "balanced", "loss": "mse", "metrics": ["mae"]}
    others["exports"] = ["huggingface", "tflite"]
    wrong = changed(spec, data=data, model={"tune": "head", "dropout": 0.1}) | others
    pointers = {error["pointer"] for error in api.post("/v1/jobs", json=wrong).json()["errors"]}
    assert pointers == {
        *("/data/target", "/data/split_by", "/data/text/tf_idf", "/model/tune", "/model/dropout"),
        *("/folds", "/class_weight", "/loss", "/metrics", "/exports/1"),
    }
    layers = {"layers": [{"type": "Dense", "units": 2}]}
    assert refuse(api, changed(spec, model=layers))[1] == "/model/layers"


def test_a_model_and_a_dataset_of_different_kinds_are_refused(api, spec, models):
    tiny_models.write(models / "bert", "bert")
    rows = [{"note": f"note number {n} of many", "label": n % 2} for n in range(30)]
    table = {"dataset": upload(api, as_csv(rows), "notes.csv"), "target": "label"}
    no_layers = {"pretrained": "bert", "layers": []}
    for wrong, pointer, words in [
        ({"data": spec["data"]}, "/model", "pretrained chat model"),
        (spec | {"model": "mlp"}, "/model", "pretrained chat model"),
        (spec | {"model": {"pretrained": "bert"}}, "/model/pretrained", "is an encoder"),
        (spec | {"data": table}, "/model/pretrained", "is a chat model"),
        ({"data": table, "model": no_layers}, "/model/layers", "output layer"),
        ({"data": table, "exports": ["huggingface"]}, "/exports/0", "for chat models"),
        (changed(spec, data={"test_dataset": table["dataset"]}), "/data/test_dataset", "table"),
    ]:
        _, found, detail = refuse(api, wrong)
        assert (found, words in detail) == (pointer, True), detail


def test_conversations_that_the_model_cannot_take_are_refused_by_line(api, spec, models):
    def submit(*conversations, model="chat", **data):
        dataset = upload(api, b"\n" + as_lines([*sums(2), *conversations]))
        return refuse(api, {"data": {"dataset": dataset, **data}, "model": {"pretrained": model}})

    code, pointer, detail = submit(turns("x" * 50, "y"), text={"sequence_length": 60})
    assert (code, pointer) == ("conversation_too_long", "/data/text/sequence_length")
    assert detail.startswith("Line 4: The conversation has 71 tokens.")
    assert "raise it to 71" in detail
    _, pointer, detail = submit(turns(*["x" * 600] * 4))
    assert (pointer, "raise it" in detail, "2,441 tokens" in detail) == (
        "/data/dataset",
        False,
        True,
    )
    assert "Line 4, message 1: `content` has '<end>'" in submit(turns("a<end>b", "c"))[2]

    tiny_decoders.write(models / "gemma", "gemma")
    system = {"role": "system", "content": "Be brief."}
    detail = submit([system, *turns("a", "b")], model="gemma")[2]
    assert detail.startswith("Line 4: The model's chat template failed")
    assert "There is no system role" in detail
    assert refuse(api, changed(spec, data={"text": {"sequence_length": 257}}))[2].startswith(
        "This model takes at most 256 tokens."
    )


def test_an_id_beyond_the_vocabulary_is_refused_only_where_it_is_used(api, spec, models):
    path = models / "chat/tokenizer.json"
    tokenizer = json.loads(path.read_text())
    for id_ in range(261, 265):
        added = {"id": id_, "content": f"[{id_}]", "special": False}
        tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | added)
    path.write_text(json.dumps(tokenizer))
    dataset = upload(api, as_lines([turns("[263]", "a"), turns("[264]", "b")]))
    detail = refuse(api, changed(spec, data={"dataset": dataset}))[2]
    assert detail.startswith("Line 2: The tokenizer gives the id 264")


def test_the_stop_ids_come_from_the_template_and_from_every_setting(api, spec, models):
    folder = tiny_decoders.write(models / "gemma", "gemma", eos_token_id=ord("."))
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [256, 999]}))
    found = validate(api, changed(spec, model={"pretrained": "gemma"}))["pretrained"]
    assert found["template"]["stop_ids"] == [END_OF_TURN_ID, 256, EOS_ID]


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("{% for m in messages %}{{ m.content }}\n{% endfor %}", "no end-of-turn token"),
        ("{{ messages[0].content }}<end>", "does not write an answer"),
        ("{% if %}", "chat template failed"),
    ],
)
def test_a_faulty_template_is_blamed_on_the_model(api, spec, models, template, words):
    (models / "chat/chat_template.jinja").write_text(template)
    code, pointer, detail = refuse(api, spec)
    assert (code, pointer, words in detail) == ("chat_template_failed", "/model/pretrained", True)


def test_the_limit_on_parameters_counts_only_those_that_are_trained(serve, models):
    api = serve({"parameters": 10_000}, model_dir=models)
    spec = {"data": {"dataset": upload(api, as_lines(sums(2)))}, "model": {"pretrained": "chat"}}
    assert validate(api, spec)["summary"]["parameters"] > 20_000
    assert refuse(api, changed(spec, model={"tune": "all"}))[:2] == (
        "limit_exceeded",
        "/model/tune",
    )
    assert refuse(api, changed(spec, model={"lora": {"rank": 16}}))[1] == "/model/lora"


def test_a_job_goes_on_from_another_without_the_models_files(api, worker, spec, models):
    tuned = {"lora": {"rank": 4, "targets": ["q_proj"]}}
    first = changed(spec, model=tuned, optimizer={"learning_rate": 0.01})
    parent = finish(api, worker, first, models / "chat")
    shutil.rmtree(models / "chat")
    dataset = upload(api, as_lines([turns("More?", "Yes.")]))
    child = {"init_from": parent, "data": {"dataset": dataset}}

    api.submit(child)
    claim = Claim.model_validate(worker.claim())
    assert claim.spec.model.model_dump(mode="json") == api.job(parent)["spec"]["model"]
    assert claim.spec.optimizer.learning_rate == 0.01
    assert claim.data.chat_model.files() == []
    assert worker.download(claim.data.inheritance.bundle.sha256)[:2] == b"PK"
    assert read_answers(worker.download(claim.data.split.sha256), "train") == ["Yes."]

    def model(**fields):
        return child | {"model": {"pretrained": "chat", **fields}}

    same = validate(api, model(lora={"targets": ["query"], "dropout": 0.1}))["spec"]
    assert (same["model"]["lora"]["rank"], same["model"]["lora"]["dropout"]) == (4, 0.1)
    assert validate(api, same)["spec"] == same
    for field, value in {"rank": 8, "alpha": 1, "targets": ["v_proj"]}.items():
        assert refuse(api, model(lora={field: value}))[1] == f"/model/lora/{field}"
    assert validate(api, model(tune="all"))["spec"]["optimizer"]["learning_rate"] < 0.001
    assert refuse(api, model(pretrained="other"))[1] == "/model"
    assert refuse(api, child | {"data": {"dataset": "digits"}})[1] == "/data/dataset"


def test_any_adapters_may_follow_a_job_that_tuned_all_weights(api, worker, spec, models):
    full = changed(spec, model={"tune": "all"})
    parent = finish(api, worker, full, models / "chat", "model.safetensors")
    weights = api.get(f"/v1/jobs/{parent}/weights")
    assert (weights.content, "model.safetensors" in weights.headers["content-disposition"]) == (
        b"trained",
        True,
    )
    assert validate(api, {"init_from": parent})["spec"]["model"]["tune"] == "all"
    child = {"init_from": parent, "model": {"pretrained": "auto", "lora": {"rank": 2}}}
    assert validate(api, child)["spec"]["model"]["lora"]["alpha"] == 4


def test_an_evaluation_is_tokenized_with_the_jobs_own_tokenizer(api, worker, spec, models):
    job = finish(
        api, worker, changed(spec, data={"text": {"sequence_length": 60}}), models / "chat"
    )
    shutil.rmtree(models / "chat")

    def evaluate(dataset):
        return api.post(f"/v1/jobs/{job}/evaluate", json={"dataset": dataset})

    assert refusal(evaluate("digits"))[1] == "/dataset"
    _, pointer, detail = refusal(evaluate(upload(api, as_lines([turns("x" * 50, "y")]))))
    assert (pointer, "at most 60 tokens" in detail) == ("/dataset", True)

    pending = in_background(lambda: evaluate(upload(api, as_lines(sums(2)))))
    request = {"lease": worker.lease, "pretrained": True}
    inference = json.loads(
        until(lambda: worker.call("POST", "/inferences/claim", json=request).content)
    )
    plan, own = inference["question"]["data"], f"/inferences/{inference['id']}"
    split = worker.call("GET", f"{own}/files/{plan['split']['sha256']}").content
    worker.call(
        "PUT", f"{own}/files/{hashlib.sha256(b'{}').hexdigest()}", content=b"{}"
    ).raise_for_status()
    assert pending.result(30).status_code == 200
    assert read_answers(split, "test") == ["It is 0.", "It is 2."]


def test_a_cancelled_job_keeps_its_adapters_and_can_be_retried(api, worker, spec):
    job = api.submit(spec)
    plan = worker.claim()["data"]
    worker.best_weights(epoch=2)
    api.act(job, "cancel")
    headers = api.get(f"/v1/jobs/{job}/weights").headers
    assert headers["content-type"] == "application/zip"
    assert "epoch-2.adapter.zip" in headers["content-disposition"]

    api.act(job, "retry")
    split = api.service.files.path(plan["split"]["key"])
    content = split.read_bytes()
    split.unlink()
    assert worker.claim()["data"] == plan
    assert worker.download(plan["split"]["sha256"]) == content


def test_a_sweep_varies_the_adapters_and_the_rate(api, worker, spec):
    parameters = {"model.lora.rank": {"values": [2, 4]}, "optimizer.learning_rate": {"values": [1]}}
    api.json("POST", "/v1/sweeps", json={"job": spec, "method": "grid", "parameters": parameters})
    ranks = set()
    for _ in range(2):
        trial = until(worker.claim)["spec"]
        assert (trial["optimizer"]["type"], trial["optimizer"]["learning_rate"]) == ("AdamW", 1)
        ranks.add(trial["model"]["lora"]["rank"])
        worker.succeed(scores={"train": {"loss": 1}})
    assert ranks == {2, 4}


def test_a_backup_carries_the_dataset_and_the_queued_job(serve, api, spec, models, tmp_path):
    api.submit(spec)
    backup(api.service.settings, tmp_path / "backup")
    api.stop()
    restore(tmp_path / "backup", tmp_path / "restored")
    urls = {"database_url": None, "storage_url": None}
    restored = serve(data_dir=tmp_path / "restored", model_dir=models, **urls)
    worker = FakeWorker(restored)
    worker.device["pretrained"] = True
    split = worker.download(worker.claim()["data"]["split"]["sha256"])
    assert len(read_answers(split, "train")) == 20
    assert validate(restored, changed(spec, data={"test_split": 0.5}))["rows"]["test"] == 10


def test_auto_takes_a_chat_model_that_is_at_hand(api, spec, models):
    tiny_decoders.write(models / (name := AUTOMATIC_MODELS[-1]))
    resolved = validate(api, spec | {"model": {"pretrained": "auto"}})["spec"]
    assert resolved["model"]["pretrained"] == name
