import argparse
import contextlib

import pytest
import rig
from engine_flags import awkward_config, printed_flags
from sglang.srt.server_args import ServerArgs


@pytest.fixture
def start_with(tmp_path, config, model):
    def start(*choice, kind="mha"):
        flags = printed_flags("sglang", *choice, "--config", awkward_config(tmp_path, config))
        parser = argparse.ArgumentParser()
        ServerArgs.add_cli_args(parser)
        parsed = vars(parser.parse_args(["--model-path", model, *flags]))
        given = [flag[2:].replace("-", "_") for flag in flags if flag.startswith("--")]
        arguments = {name: parsed[name] for name in given}
        return contextlib.closing(rig.Engine(kind, model_path=model, **arguments))

    return start


def test_the_printed_flags_give_sglang_a_persistent_backend(start_with, tmp_path):
    with start_with() as engine:
        saved = engine.save(rig.page_keys(3, 64))
    with start_with() as engine:
        assert engine.restore(rig.prompt(3, 64)) == saved
    assert any((tmp_path / "disk").iterdir())


def test_the_printed_flags_give_sglang_the_linker(start_with, tmp_path):
    with start_with("--linker", kind="dsa"):
        assert any((tmp_path / "disk").iterdir())
