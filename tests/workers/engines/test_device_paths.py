"""What a worker traces when Keras is told that it has a TPU or a GPU.

Nothing here runs on one. JAX's traces are lowered for the device, and each operation in
TensorFlow's is looked up among its GPU kernels. `test_preflight.py` compiles the TPU's.
"""

import functools
import re
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from fitd.spec.base import INPUT, OUTPUT
from tests.support import every_layer, tiny_decoders
from tests.support.numeric import assert_allclose
from tests.support.training import X, assert_close, dense, make_config, make_dataset, train
from workers.data.dataset import ArrayDataset, Field, split_into_batches
from workers.doctor import models
from workers.engines.compile_config import CompileConfig
from workers.engines.engine import Engine
from workers.engines.step_runner import TrainingSteps
from workers.preflight.chat import ChatCase
from workers.preflight.chips import TPUS

pytestmark = pytest.mark.engine

MATRIX = every_layer.device_matrix()
HEAD = dense(3, "softmax")

PLATFORM_QUESTION = re.compile(
    r"jax\.(local_)?devices\(|default_backend|\.platform\b|device_kind"
    r"|list_(logical|physical)_devices\(|TPUStrategy\)|get_build_info"
)
ASKED_IN = {
    "backend/jax/ops/nn.py": 2,  # Flash attention, which is patched out
    "backend/jax/rnn.py": 1,  # cuDNN's LSTM, which is patched out
    "backend/tensorflow/rnn.py": 3,  # cuDNN, which is patched out under a mask
    "backend/jax/ops/numpy.py": 2,  # argmax and int8 products: the same results
    "backend/tensorflow/ops/nn.py": 2,  # channels_first convolutions: the same results
    "ops/nn.py": 1,  # Refuses an argument that no layer passes
}
NEVER_IN_A_STEP = re.compile(r"trainer|export|distribution|testing|/(torch|openvino|numpy|mlx)/")


@pytest.fixture
def fake_platform(keras):
    from workers.preflight.fake_platform import fake_platform

    return fake_platform


def random_dataset(config, rows=20):
    """Ids are padded on the left, and one row has none."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, *config.inputs[INPUT].shape)).astype(np.float32)
    if config.inputs[INPUT].dtype == "int32":
        x = random.integers(1, 9, x.shape, np.int32)
        x[:, :1] = x[0] = 0
    if not config.num_classes:
        return make_dataset(x, random.normal(size=(rows, *config.output_shapes[OUTPUT])))
    return make_dataset(x, np.arange(rows) % 3)


def test_keras_asks_for_its_platform_only_where_that_has_been_read(keras):
    """If an upgrade fails this, read the new place, and see that `fake_platform` answers it."""
    root = Path(keras.src.__file__).parent
    asked = {}
    for path in root.rglob("*.py"):
        name = path.relative_to(root).as_posix()
        lines = [line for line in path.read_text().splitlines() if PLATFORM_QUESTION.search(line)]
        if lines and not NEVER_IN_A_STEP.search(f"/{name}"):
            asked[name] = len(lines)
    assert asked == ASKED_IN


def test_keras_believes_the_stand_in(keras, fake_platform):
    sees_gpu = keras.src.backend.rnn._is_gpu_available
    with fake_platform("gpu"):
        assert sees_gpu()
    with fake_platform("tpu"):
        assert not sees_gpu()
        if keras.backend.backend() == "jax":
            assert keras.src.backend.ops.nn._can_use_flash_attention(*[None] * 4)
        else:
            assert not keras.src.backend.ops.nn._cpu_only()
    assert not sees_gpu()


@pytest.mark.parametrize(
    ("platform", "title"), [("tpu", "Attention over 128 steps"), ("gpu", "A masked LSTM and GRU")]
)
def test_an_accelerators_trace_trains_what_the_download_computes(
    one, export_model, fake_platform, platform, title
):
    """On a thread of its own, since Keras keeps its switch for flash attention by thread."""
    config, runs = models.configs()[title], []
    model, data = export_model(config), random_dataset(config)

    def train_there():
        with fake_platform(platform):
            run = train(Engine(one.backend, ""), config, data, model.get_weights(), 8)
            runs.append((run.weights(), run.outputs()))

    thread = threading.Thread(target=train_there)
    thread.start()
    thread.join()
    ((weights, outputs),) = runs
    assert_close(weights, train(one, config, data, model.get_weights(), 8).weights(), 1e-6)
    model.set_weights(weights)
    assert_allclose(outputs, model(data.fields[X].array), atol=1e-5)


def test_a_plugins_recurrent_layer_and_its_own_flash_attention_run_on_a_gpu(
    keras, one, monkeypatch
):
    def build(shape, output_shape):
        inputs = keras.Input(shape)
        attended = keras.layers.MultiHeadAttention(1, 8, flash_attention=True)(inputs, inputs)
        return keras.Model(
            inputs, keras.layers.Dense(3)(keras.layers.LSTM(4, use_cudnn=True)(attended))
        )

    monkeypatch.setattr("fitd.plugins.load", lambda name: build)
    config = make_config([{"type": "Plugin", "plugin": "own", "output_shape": [3]}], (5, 2))
    check_on_gpu(one, config, random_dataset(config))


@pytest.mark.parametrize("engine", ["one", pytest.param("two", marks=pytest.mark.long)])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "uint16", "float16", "int64"])
def test_a_gpu_gathers_each_type_of_resident_data_itself(request, engine, dtype):
    data = make_dataset(np.ones((20, 4), dtype), np.arange(20) % 3)
    check_on_gpu(request.getfixturevalue(engine), make_config([HEAD], (4,)), data)


def test_the_default_lstm_runs_on_a_gpu_in_bfloat16(one):
    config = MATRIX["The preset lstm, mixed_bfloat16"]
    operations = check_on_gpu(one, config, random_dataset(config))
    assert ("CudnnRNNV3" in operations) == (one.device.backend == "tensorflow")


@pytest.mark.long
@pytest.mark.parametrize("engine", ["one", "two"])
@pytest.mark.parametrize("name", MATRIX)
def test_every_layer_and_preset_runs_on_a_gpu(request, name, engine):
    check_on_gpu(request.getfixturevalue(engine), MATRIX[name], random_dataset(MATRIX[name]))


@pytest.mark.long
@pytest.mark.parametrize("name", MATRIX)
def test_every_layer_and_preset_lowers_for_a_tpu(eight, fake_platform, name):
    """As far as a step gets without libtpu. `.ci/run` leaves this out when it can compile them."""
    text = lower_for_tpu(eight, fake_platform, MATRIX[name], random_dataset(MATRIX[name]))
    assert "stablehlo.dot" in text or "stablehlo.convolution" in text


@pytest.mark.long
@pytest.mark.parametrize("precision", ["float32", "mixed_bfloat16"])
@pytest.mark.parametrize("tune", ["lora", "all"])
def test_a_chat_model_runs_on_gpus_and_lowers_for_a_tpu(two, fake_platform, tune, precision):
    config = tiny_decoders.COMMON | tiny_decoders.CONFIGS["gemma3"]
    case = ChatCase.from_config("gemma3", config, 32, TPUS["v5e-1"])
    lora = case.lora.model_copy(update={"dropout": 0.1}) if tune == "lora" else None
    model, _, data = replace(case, lora=lora, precision=precision).on(TPUS["v5e-1"], "jax")
    chat = model.chat.model_copy(update={"rematerialize": precision != "float32"})
    model = model.model_copy(update={"chat": chat})
    fields = {name: Field(name, np.ones((20, 32), "int32"), (32,)) for name in data.fields}
    dataset = ArrayDataset(fields, np.arange(20, dtype="int32"))

    check_on_gpu(two, model, dataset)
    assert "stablehlo.dot" in lower_for_tpu(two, fake_platform, model, dataset)


def lower_for_tpu(engine, fake_platform, config, data):
    with fake_platform("tpu"):
        if engine.device.backend == "jax":
            return lower_with_jax(engine, config, data, "tpu")
        from workers.preflight import tensorflow_steps

        text = "".join(tensorflow_steps.lower(compile_config_of(engine, config, data, "graph")))
    assert "all_reduce" in text
    return text


def check_on_gpu(engine, config, data):
    """Traces both steps as a worker with that many GPUs would, and returns their operations."""
    from workers.preflight.fake_platform import fake_platform

    with fake_platform("gpu"):
        if engine.device.backend == "jax":
            return set(re.findall(r"stablehlo\.\w+", lower_with_jax(engine, config, data, "cuda")))
        return look_up_gpu_kernels(engine, config, data)


def compile_config_of(engine, config, data, mode):
    layout, replicas = engine.load(config, {"train": data})["train"].layout, engine.device.replicas
    return CompileConfig(model=config, mode=mode, data=layout, batch_size=16, replicas=replicas)


def lower_with_jax(engine, config, data, platform):
    from workers.preflight import jax_steps

    steps = jax_steps.trace(
        engine.backend._mesh.devices, compile_config_of(engine, config, data, "loop")
    )
    text = "".join(step.lower(lowering_platforms=(platform,)).as_text() for step in steps)
    # XLA cannot look inside a library's kernel, and so cannot share its rows out among devices.
    kernels = r"custom_call @\w*(?:cudnn|rnn|mosaic|triton|tpu_custom_call)\w*"
    assert not re.findall(kernels, text, re.IGNORECASE)
    return text


# These only pass tensors on, or make and read the input pipeline, which is the host's.
ON_ANY_DEVICE = re.compile(
    r"Placeholder|Const|Identity|IdentityN|NoOp|(Stateless)?(While|If)|(Stateful)?PartitionedCall"
    r"|.*Iterator.*|.*Optional.*"
)


def look_up_gpu_kernels(engine, config, data):
    import tensorflow as tf

    from workers.engines.tensorflow.backend import TensorFlowBackend

    gpus = Engine(TensorFlowBackend(engine.backend._strategy, "gpu", "stand-in", True), "")
    feed = gpus.load(config, {"train": data})["train"]
    runner, graphs = gpus.runner(config, feed.layout, 16, 1), []

    def instead_of_running(function):
        def trace(*inputs):
            graphs.append(function.get_concrete_function(*inputs).graph.as_graph_def())
            if function._jit_compile:
                function.experimental_get_compiler_ir(*inputs)(stage="hlo")
                graphs.pop()
            raise InterruptedError

        return trace

    program = runner._program
    batches = split_into_batches(data.rows, 16 * config.members * config.accumulation)
    program.distribute(feed.resident, next(feed.blocks(batches, 1)), 1)
    program.train_function, program.evaluate_function = map(
        instead_of_running, (program.train_function, program.evaluate_function)
    )
    steps = TrainingSteps(0, batches, np.ones(2), 0, None)
    for calls in (
        runner.train(feed, steps, runner.loss_and_metrics.initial_state()),
        runner.evaluate(feed),
    ):
        with pytest.raises(InterruptedError):
            next(calls)

    bodies = [body for g in graphs for body in (g.node, *(f.node_def for f in g.library.function))]
    nodes = [node for body in bodies for node in body]
    assert not [node.name for node in nodes if node.op == "Assert"]
    if tf.test.is_built_with_cuda():  # The build for TPUs has no GPU kernels to look up.
        assert {describe(node) for node in nodes if not has_gpu_kernel(node)} == set()
    return {node.op for node in nodes}


def has_gpu_kernel(node):
    if ON_ANY_DEVICE.fullmatch(node.op):
        return True
    defaults, kernels = gpu_kernels(node.op)

    def type_of(name):
        return node.attr[name].type if name in node.attr else defaults[name]

    return any(all(type_of(name) in types for name, types in rules) for rules in kernels)


@functools.cache
def gpu_kernels(operation):
    """Its attributes' default types, and for each kernel, the types that each may have."""
    from tensorflow.python.framework import kernels, op_def_registry

    defaults = {each.name: each.default_value.type for each in op_def_registry.get(operation).attr}
    return defaults, [
        [(rule.name, set(rule.allowed_values.list.type)) for rule in each.constraint]
        for each in kernels.get_registered_kernels_for_op(operation).kernel
        if each.device_type in ("GPU", "DEFAULT")
    ]


def describe(node):
    import tensorflow as tf

    types = {tf.as_dtype(value.type).name for value in node.attr.values() if value.type}
    return f"{node.op} {sorted(types)}"
