import time

from configs import engine_config, write_checkpoint
from engine_flags import awkward_config, printed_flags
from offloading import Engine
from support import config, disk_tier
from vllm.engine.arg_utils import EngineArgs
from vllm.utils.argparse_utils import FlexibleArgumentParser

from kvtier.integrations.vllm import identity, secondary_tier


def test_the_printed_flags_give_vllm_a_persistent_tier(tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "process_start_time", time.time)
    monkeypatch.setattr(secondary_tier, "_OPEN_WAIT_S", 60)
    checkpoint = write_checkpoint(tmp_path / "model")
    file = awkward_config(tmp_path, config(disk_tier(tmp_path / "disk"), recovery_wait_s=60))
    flags = printed_flags("vllm", "--tier", "--cpu-bytes", "4M", "--config", file)
    parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
    for hits in (0, 8):
        transfer = parser.parse_args(flags).kv_transfer_config
        with Engine(engine_config(checkpoint, kv_transfer_config=transfer)) as engine:
            assert engine.scheduler.recompute_kv_load_failures
            assert engine.ask() == hits
    assert any((tmp_path / "disk").iterdir())
