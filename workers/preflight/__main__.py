"""The process that libtpu is loaded in. It leaves the network first."""

import contextlib
import ctypes
import gc
import os

from fitd.errors import FitdError
from workers.child import Parent
from workers.engines.interface import BackendName
from workers.preflight.chips import Tpu

_NEW_NETWORK, _NEW_USER = 0x40000000, 0x10000000


def main() -> None:
    leave_the_network()
    parent = Parent()
    tpu, backend = parent.receive()
    os.environ |= environment(tpu, backend)
    from workers.preflight.lowering import Target

    target = Target(tpu, backend)
    gc.freeze()  # Tracing would otherwise spend much of its time scanning the frameworks' objects.
    while True:
        try:
            parent.send(target.compile(parent.receive()))
        except FitdError as error:
            parent.send(error)


def leave_the_network() -> None:
    """libtpu may ask a cloud's metadata server about its machine. It is told not to, and where
    Linux allows, it is left no way to. Call this while the process has one thread."""
    os.environ["TPU_SKIP_MDS_QUERY"] = "true"
    with contextlib.suppress(AttributeError):
        unshare = ctypes.CDLL(None).unshare
        if unshare(_NEW_NETWORK):
            unshare(_NEW_NETWORK | _NEW_USER)


def environment(tpu: Tpu, backend: BackendName) -> dict[str, str]:
    return {
        "KERAS_BACKEND": backend,
        "JAX_PLATFORMS": "cpu",
        "CUDA_VISIBLE_DEVICES": "-1",
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "TPU_ACCELERATOR_TYPE": tpu.libtpu_name,
        "TPU_WORKER_HOSTNAMES": "localhost",
        "TPU_WORKER_ID": "0",
        "TPU_LOG_DIR": "disabled",
        "ALLOW_MULTIPLE_LIBTPU_LOAD": "true",
    }


if __name__ == "__main__":
    main()
