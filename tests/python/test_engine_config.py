"""The command alone. tests/engines gives its flags to each engine."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest
from engine_flags import AWKWARD_NAME, awkward_config, printed_flags, run
from support import config, memory_tier

LMCACHE = ["lmcache", "--model", "m", "--engine-settings", "vllm"]


@pytest.mark.parametrize(
    ("engine", "options_of"),
    [
        (["vllm"], lambda flag: flag["kv_connector_extra_config"]),
        (["vllm", "--tier"], lambda flag: flag["kv_connector_extra_config"]["secondary_tiers"][0]),
        (["sglang"], lambda flag: flag),
        (["sglang", "--linker"], lambda flag: flag["linker_extra_config"]),
        (LMCACHE, lambda flag: flag["adapter_params"]),
    ],
)
def test_any_path_comes_through_a_shell_whole_and_absolute(tmp_path, engine, options_of):
    file = awkward_config(tmp_path, config(memory_tier()))
    flags = printed_flags(*engine, "--config", file.name, "--weights-id", "'", cwd=tmp_path)
    options = options_of(json.loads(flags[-1]))
    assert (options["config"], options["weights_id"]) == (str(file), "'")
    assert not {'"config"', '"weights_id"'} & set(re.findall('".*?"', printed_flags(*engine)[-1]))


@pytest.mark.parametrize("choice", [[], ["--tier"]])
def test_vllm_recomputes_what_fails_to_load(choice):
    assert json.loads(printed_flags("vllm", *choice)[1])["kv_load_failure_policy"] == "recompute"


def test_each_lmcache_model_has_its_own_settings():
    flags = printed_flags(*LMCACHE, "--model", AWKWARD_NAME, "--engine-settings=--dtype [a,b]")
    assert json.loads(flags[-1])["adapter_params"]["models"] == {
        "m": {"engine_settings": "vllm"},
        AWKWARD_NAME: {"engine_settings": "--dtype [a,b]"},
    }


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "subcommand is required"),
        (["tgi"], "subcommand is required"),
        (["vllm", "sglang"], "sglang"),
        (["sglang", "--tier"], "--tier"),
        (["vllm", "--cpu-bytes", "1G"], "requires --tier"),
        (["vllm", "--tier", "--cpu-bytes", "0"], "is not a size"),
        (["vllm", "--config", ""], "it is empty"),
        (["vllm", "--config", "absent.yaml"], "absent.yaml"),
        (["vllm", "--config", "typo.yaml"], "storge"),
        (["vllm", "--weights-id", os.fsdecode(b"\xff")], "UTF-8"),
        (["lmcache"], "--model is required"),
        ([*LMCACHE, "--model", "n"], "one --engine-settings for each"),
        ([*LMCACHE, *LMCACHE[1:]], "given twice"),
    ],
)
def test_misuse_prints_no_flags_and_names_the_cause(tmp_path, arguments, complaint):
    (tmp_path / "typo.yaml").write_text("storge: {}")
    done = run(*arguments, cwd=tmp_path, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr


@pytest.mark.parametrize(
    ("page", "engine"),
    [
        ("sglang.md", "sglang"),
        ("sglang.md", "sglang --linker"),
        ("vllm.md", "vllm"),
        ("vllm-tier.md", "vllm --tier"),
        ("lmcache.md", "lmcache --model Qwen/Qwen3-8B --engine-settings 'vllm 0.36.0 -tp 2'"),
    ],
)
def test_the_docs_show_the_flags_that_are_printed(page, engine):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    blocks = re.findall(r"```sh\n(--.*?)```", text, re.DOTALL)
    shown = [shlex.split(block.replace("\\\n", "")) for block in blocks]
    *words, value = printed_flags(*shlex.split(engine))
    assert (words, json.loads(value)) in [(each[:-1], json.loads(each[-1])) for each in shown]
