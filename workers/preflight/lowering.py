"""Each backend's real steps, through libtpu. Import it only after `leave_the_network`."""

import re
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies
from jax.extend.backend import get_compile_options
from jax.extend.mlir.ir import Module
from jax.interpreters.mlir import make_ir_context
from jaxlib.xla_client import DeviceList

from fitd.errors import InvalidInputError
from workers.engines.blueprint import Blueprint
from workers.engines.interface import BackendName
from workers.engines.jax.mesh import Mesh
from workers.engines.jax.program import JaxProgram
from workers.preflight.chips import Tpu
from workers.preflight.compiler import Compiled

Shaped = tuple[tuple[int, ...], Any]

_NEEDED = re.compile(
    r"(?:Used |required for [^(]*\()(?P<n>[\d.]+)(?P<unit>[KMGT])|\(size=(?P<bytes>\d+)\)"
)


class Target:
    def __init__(self, tpu: Tpu, backend: BackendName) -> None:
        jax.config.update("jax_default_matmul_precision", "float32")
        layout: dict[str, Any] = {"chips_per_host_bounds": (1, 1, 1)} if tpu.cores == 1 else {}
        if tpu.name.startswith("v4"):
            layout["chip_config_name"] = "megacore"
        self._devices = topologies.get_topology_desc(tpu.topology, "tpu", **layout).devices
        assert len(self._devices) == tpu.cores
        self._steps = self._from_jax if backend == "jax" else self._from_tensorflow

    def compile(self, blueprint: Blueprint) -> Compiled:
        try:
            (needed, flops), (evaluating, _) = self._steps(blueprint)
        except jax.errors.JaxRuntimeError as error:
            reason = str(error).partition("\n")[0]
            if "RESOURCE_EXHAUSTED" not in reason:
                raise InvalidInputError(f"The TPU compiler refuses the model: {reason}") from None
            return Compiled(_bytes_named(str(error)), refusal=reason)
        return Compiled(max(needed, evaluating), flops)

    def _from_jax(self, blueprint: Blueprint) -> Iterator[tuple[int, float]]:
        mesh = Mesh(self._devices)
        program = JaxProgram(mesh, blueprint)

        def abstract(arrays: list[Shaped], batch_axis: int | None = None) -> list[Any]:
            return [jax.ShapeDtypeStruct(*a, sharding=mesh.sharding(batch_axis)) for a in arrays]

        state = abstract([(each.shape, each.dtype) for each in program.learner.variables])
        steps, classes = blueprint.block_steps, blueprint.recipe.classes
        block = abstract(_batch(blueprint, steps, blueprint.padded_batch), 1)
        tally, numbers, rates, weighing = abstract(
            [
                (program.objective.empty_tally().shape, np.float32),
                ((4,), np.int32),
                ((steps,), np.float32),
                ((classes,), np.float32),
            ]
        )
        weights = state[: len(program.learner.model.weights)]
        batch = abstract(_batch(blueprint, blueprint.evaluation_batch), 0)
        for lowered in (
            program.steps.lower(state, tally, block, numbers, rates, weighing),
            program.evaluation.lower(weights, *batch),
        ):
            compiled = lowered.compile()
            yield _measure(compiled.memory_analysis(), compiled.cost_analysis())

    def _from_tensorflow(self, blueprint: Blueprint) -> Iterator[tuple[int, float]]:
        """One core's share of the step. Summing across cores is TPUStrategy's, and is left out."""
        import tensorflow as tf

        from workers.engines.tensorflow.program import TensorFlowProgram

        alone = blueprint.model_copy(update={"replicas": 1})
        program = TensorFlowProgram(tf.distribute.get_strategy(), alone, {})
        numbers = [((), np.int32), ((), np.int32), ((), np.float32)]
        weighing = ((blueprint.recipe.classes,), np.float32)
        training, evaluation = (
            _batch(blueprint, rows // blueprint.replicas)
            for rows in (blueprint.padded_batch, blueprint.evaluation_batch)
        )
        for step, inputs in (
            (program.train_step, [*training, *numbers, weighing]),
            (program.evaluation_step, evaluation),
        ):
            function = tf.function(step, jit_compile=True, autograph=False)
            ir = function.experimental_get_compiler_ir(*(tf.TensorSpec(*each) for each in inputs))
            compiled = self._compile_text(ir(stage="stablehlo"))
            yield _measure(compiled.get_compiled_memory_stats(), compiled.cost_analysis())

    def _compile_text(self, module: str) -> Any:
        # TensorFlow leaves copies in its own dialect. A conversion to the same type is one too.
        module = re.sub(r"\bmhlo\.copy\b", "stablehlo.convert", module)
        core = self._devices[0]
        options = get_compile_options(num_replicas=1, num_partitions=1)
        with make_ir_context():
            return core.client.compile(Module.parse(module), DeviceList((core,)), options)


def _batch(blueprint: Blueprint, *leading: int) -> list[Shaped]:
    fields = [
        ((*leading, *each.shape), np.dtype(each.dtype)) for each in (blueprint.x, blueprint.y)
    ]
    return [*fields, (leading, np.float32)]


def _measure(memory: Any, cost: Any) -> tuple[int, float]:
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return held + memory.temp_size_in_bytes + memory.generated_code_size_in_bytes, cost["flops"]


def _bytes_named(refusal: str) -> int | None:
    if not (found := _NEEDED.search(refusal)):
        return None
    return int(found["bytes"] or float(found["n"]) * 1024 ** " KMGT".index(found["unit"]))
