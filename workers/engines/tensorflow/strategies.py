"""Choosing and making the one strategy that a training process holds."""

from dataclasses import dataclass

import tensorflow as tf

from fitd.errors import UnavailableError
from fitd.protocol import Device
from fitd.spec.job import Accelerator
from workers.engines import hardware
from workers.engines.hardware import TpuTarget
from workers.engines.interface import EngineOptions

_REMEDIES = {
    "local": "Check that tensorflow-tpu is installed in place of tensorflow, and that no other "
    "process holds the TPU.",
    "address": "Check that the TPU is running, that this machine reaches its port, and that it "
    "runs this version of TensorFlow.",
    "name": "Check the name, this machine's credentials and zone, and that the Pod runs this "
    "version of TensorFlow. On a single TPU VM, pass --tpu local.",
}


@dataclass(frozen=True)
class Choice:
    strategy: tf.distribute.Strategy
    device: Device
    explanation: str


def choose(options: EngineOptions, tpu: TpuTarget | None) -> Choice:
    """Never falls back from what was asked for. Raises UnavailableError with the remedy."""
    tf.config.threading.set_intra_op_parallelism_threads(hardware.cores())
    # Otherwise "float32" would mean a shorter mantissa on recent GPUs.
    tf.config.experimental.enable_tensor_float_32_execution(False)

    if options.accelerator == "cpu":
        return _cpu(options.replicas, "it was asked for")
    passed_over = "no TPU was named or found"
    if tpu:
        try:
            return _tpu(tpu, options.replicas)
        except UnavailableError as error:
            if tpu.asked_for or options.accelerator == "tpu":
                raise
            passed_over = f"the TPU failed ({error.detail})"
    elif options.accelerator == "tpu":
        raise UnavailableError(
            "A TPU was asked for, but this machine has none and none is named. Run the worker on "
            "a TPU VM, or pass --tpu with a Pod's name or a grpc:// address. To train without a "
            "TPU, pass --accelerator auto."
        )

    if gpus := tf.config.list_physical_devices("GPU"):
        why = "it was asked for" if options.accelerator == "gpu" else passed_over
        return _gpus(gpus, options.replicas, why)
    if options.accelerator == "gpu":
        raise UnavailableError(
            "A GPU was asked for, but TensorFlow sees none. Check nvidia-smi and "
            "CUDA_VISIBLE_DEVICES, and install 'tensorflow[and-cuda]'. To train without a GPU, "
            "pass --accelerator auto."
        )
    return _cpu(options.replicas, f"{passed_over}, and TensorFlow sees no GPU")


def _tpu(tpu: TpuTarget, replicas: int | None) -> Choice:
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu=tpu.target)
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        strategy = tf.distribute.TPUStrategy(resolver)
    except (tf.errors.OpError, ValueError, RuntimeError, ImportError, OSError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UnavailableError(
            f"The TPU could not be started, though {tpu.evidence}: {cause} {_REMEDIES[tpu.way]}"
        ) from error
    if replicas not in (None, strategy.num_replicas_in_sync):
        raise UnavailableError(
            f"The TPU has {strategy.num_replicas_in_sync} cores, and a worker uses them all. "
            "Leave out --replicas."
        )
    return _choice(strategy, "tpu", f"TPU {tpu.chip or ''}".strip(), tpu.evidence, bfloat16=True)


def _gpus(gpus: list[tf.config.PhysicalDevice], replicas: int | None, why: str) -> Choice:
    if (replicas or 0) > len(gpus):
        raise UnavailableError(f"TensorFlow sees {len(gpus)} GPUs. Lower --replicas to that.")
    gpus = gpus[:replicas]
    tf.config.set_visible_devices(gpus, "GPU")
    for gpu in gpus:
        tf.config.experimental.set_memory_growth(gpu, True)
    cards = [tf.config.experimental.get_device_details(gpu) for gpu in gpus]
    strategy = tf.distribute.MirroredStrategy() if len(gpus) > 1 else tf.distribute.get_strategy()
    bfloat16 = all(card.get("compute_capability", (0, 0)) >= (8, 0) for card in cards)
    return _choice(strategy, "gpu", cards[0].get("device_name", "GPU"), why, bfloat16=bfloat16)


def _cpu(replicas: int | None, why: str) -> Choice:
    strategy = tf.distribute.get_strategy()
    if replicas and replicas > 1:
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0],
            [tf.config.LogicalDeviceConfiguration()] * replicas,
        )
        strategy = tf.distribute.MirroredStrategy(
            tf.config.list_logical_devices("CPU"), tf.distribute.ReductionToOneDevice()
        )
    return _choice(strategy, "cpu", hardware.processor(), why, bfloat16=False)


def _choice(
    strategy: tf.distribute.Strategy,
    accelerator: Accelerator,
    kind: str,
    why: str,
    *,
    bfloat16: bool,
) -> Choice:
    count = strategy.num_replicas_in_sync
    device = Device(
        accelerator=accelerator, kind=kind, replicas=count, backend="tensorflow", bfloat16=bfloat16
    )
    replicas = f"{count} replicas" if count > 1 else "1 replica"
    return Choice(strategy, device, f"Chose the {accelerator.upper()} ({kind}, {replicas}): {why}.")
