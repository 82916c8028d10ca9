"""The GPU benchmark's own logic, with host memory in the GPU's place."""

import ctypes
import re
import subprocess
import sys

import pytest
import torch
from support import MIB
from test_transformers_support import SIZES

import kvtier
from kvtier.gpu_bench import disk, first_token, transfers
from kvtier.gpu_bench.rig import Gpu, Rig, WrongResultError
from kvtier.gpu_bench.workload import Workload


class Host(Gpu):
    def stream(self):
        return None

    def synchronize(self):
        pass

    def pinned(self, size):
        return torch.empty(size, dtype=torch.uint8)

    def copier(self, to, source, size):
        return lambda: [ctypes.memmove(*pair, size) for pair in zip(to, source, strict=True)]


class HostRig(Rig):
    def config(self, tier, size):
        config = super().config("memory" if tier == "hbm" else tier, max(size, MIB))
        config["storage"]["timeouts"] = {"call_s": 60}
        return config


@pytest.fixture
def rig(tmp_path):
    return HostRig(Host(torch.device("cpu")), tmp_path, 8 * MIB, rounds=1)


@pytest.mark.parametrize(
    ("part", "rows"), [(transfers.dram, 21), (transfers.attached, 16), (disk.disk, 2)]
)
def test_each_row_has_its_figures(rig, capfd, part, rows):
    part(rig)
    output = capfd.readouterr().out
    assert len(re.findall(r"^(get|put) .* [\d.]+ +[\d.]+ +\d+%", output, re.MULTILINE)) == rows


def test_the_first_token_is_timed_and_compared(rig, capsys):
    first_token.first_token(rig, 128, SIZES)
    assert len(re.findall(r"tier, \d+ new .*x .* same", capsys.readouterr().out)) == 4


def test_a_miss_or_a_wrong_byte_stops_it(rig):
    with kvtier.open(rig.config("memory", rig.working_set_bytes)) as store:
        work = Workload(rig, store, 8192)
        with pytest.raises(WrongResultError, match="MISS"):
            work.get()
        work.put()
        work.source.memory[5, 7] ^= 1
        with pytest.raises(WrongResultError, match="other bytes"):
            work.get()


def test_the_command_names_a_missing_gpu():
    command = [sys.executable, "-m", "kvtier.gpu_bench", "--device", "99"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "no GPU 99" in done.stderr
