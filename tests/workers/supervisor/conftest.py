import pytest

from fitd.protocol.training import Device


@pytest.fixture
def device():
    return Device(accelerator="cpu", kind="any", replicas=1, backend="tensorflow", bfloat16=False)
