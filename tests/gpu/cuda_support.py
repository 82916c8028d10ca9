"""What the tests on a real GPU share."""

import torch

# About a quarter of a second, which is far longer than any call that fails to wait for it.
SLOW_CYCLES = 400_000_000


def noise(*shape):
    return torch.randint(0, 256, shape, dtype=torch.uint8, device="cuda")


def host_bytes(tensor):
    return tensor.contiguous().view(torch.uint8).cpu().numpy().tobytes()


def keys_for(blocks):
    return [str(block) for block in range(blocks)]


def stall():
    """Keeps the current stream busy."""
    torch.cuda._sleep(SLOW_CYCLES)


class OnlyDLPack:
    def __init__(self, source):
        self.source = source

    def __dlpack__(self, **options):
        return self.source.__dlpack__(**options)


class OnlyInterface:
    def __init__(self, source, **entries):
        self.source = source
        self.__cuda_array_interface__ = source.__cuda_array_interface__ | entries
