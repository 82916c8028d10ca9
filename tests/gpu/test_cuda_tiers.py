import pytest
import torch
from cuda_support import host_bytes
from gpu_tier_scenarios import *  # noqa: F403


class Memory:
    def __init__(self, data):
        self.tensor = torch.frombuffer(bytearray(data), dtype=torch.uint8).cuda()
        self.address, self.size = self.tensor.data_ptr(), len(data)

    def read(self):
        return host_bytes(self.tensor)


@pytest.fixture
def on_gpu():
    return Memory
