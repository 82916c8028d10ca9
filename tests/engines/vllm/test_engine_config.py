import contextlib
import json
import re
import time
from pathlib import Path

import pytest
from configs import write_checkpoint
from engine_flags import awkward_config, printed_flags
from pools import pool_config
from rig import BLOCK, Rig
from vllm.engine.arg_utils import EngineArgs
from vllm.utils.argparse_utils import FlexibleArgumentParser

from kvtier.integrations.vllm import identity


def test_the_printed_flags_give_vllm_a_persistent_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "process_start_time", time.time)
    checkpoint = write_checkpoint(tmp_path / "model")
    flags = printed_flags("vllm", "--config", awkward_config(tmp_path, pool_config(tmp_path / "p")))
    parsed = EngineArgs.add_cli_args(FlexibleArgumentParser()).parse_args(flags).kv_transfer_config
    transfer = {name: getattr(parsed, name) for name in json.loads(flags[1])}
    for hits in (0, 4 * BLOCK):
        with contextlib.closing(Rig(checkpoint, None, transfer=transfer)) as rig:
            assert rig.scheduler.recompute_kv_load_failures
            assert rig.ask(range(4 * BLOCK + 1)) == hits
    assert any((tmp_path / "p").iterdir())


@pytest.mark.parametrize(
    ("page", "options"),
    [("README.md", []), ("docs/vllm.md", []), ("docs/vllm-tier.md", ["--tier"])],
)
def test_the_documented_flag_is_the_printed_one(page, options):
    text = (Path(__file__).parents[3] / page).read_text()
    name, value = printed_flags("vllm", *options)
    assert json.loads(re.search(f"{name} '(.*)'", text)[1]) == json.loads(value)
