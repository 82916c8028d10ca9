from engine_flags import awkward_config, printed_flags
from lmcache_server import SETTINGS, Server, prompt
from support import config, disk_tier


def test_the_printed_flags_give_lmcache_a_persistent_tier(tmp_path, model):
    file = awkward_config(tmp_path, config(disk_tier(tmp_path / "disk"), recovery_wait_s=60))
    flags = printed_flags(
        "lmcache", "--config", file, "--model", model, "--engine-settings", SETTINGS
    )
    with Server(flags) as server:
        server.store(prompt(model))
    with Server(flags) as server:
        assert server.restore(prompt(model)) == 6
    assert any((tmp_path / "disk").iterdir())
