import json
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args, get_origin, is_typeddict

import pytest
from support import config, memory_tier

import kvtier
from kvtier._config import read_config


def executable(source):
    return re.search(r'^  executable: "(.*)"$', str(read_config(source)), re.MULTILINE)[1]


@pytest.mark.parametrize("form", ["default", "mapping", "file"])
def test_auto_start_gets_the_bundled_program(tmp_path, form):
    mapping = {"host": {"auto_start": True}}
    file = tmp_path / "kv.json"
    file.write_text(json.dumps(mapping))
    program = executable({"default": None, "mapping": mapping, "file": file}[form])
    version = subprocess.run([program, "--version"], env={}, capture_output=True, text=True)
    assert program.startswith("/")
    assert kvtier.__version__ in version.stdout


def test_an_s3_tier_gets_this_interpreter(monkeypatch):
    monkeypatch.delenv("KVTIER_PYTHON", raising=False)
    text = str(read_config(config({"name": "s3", "type": "s3", "enabled": True, "bucket": "b"})))
    assert f'python: "{sys.executable}"' in text


def test_the_command_passes_its_interpreter_to_the_program(monkeypatch):
    monkeypatch.delenv("KVTIER_PYTHON", raising=False)
    script = (
        "import kvtier.__main__ as m; m.PROGRAM = '/bin/sh'; "
        "m.run_program(['-c', 'echo \"$KVTIER_PYTHON\"'])"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True) == sys.executable + "\n"
    )


def test_a_given_executable_is_kept_even_if_it_is_the_librarys_default():
    assert executable({"host": {"executable": "kvtier"}}) == "kvtier"


def test_a_bad_host_section_names_its_key():
    tenants = [{"name": "a", "quota_gb": {"darm": 1}}]
    with pytest.raises(kvtier.ConfigError, match=r'^host.tenants\[0\].quota_gb.darm: .*"dram"'):
        kvtier.open(config(memory_tier()) | {"host": {"tenants": tenants}})


def conforms(value, kind):
    if is_typeddict(kind):
        fields = kind.__annotations__
        return list(value) == list(fields) and all(conforms(value[n], fields[n]) for n in fields)
    if get_origin(kind) is list:
        return all(conforms(item, *get_args(kind)) for item in value)
    if get_args(kind):
        return value is None or conforms(value, get_args(kind)[0])
    return type(value) is kind


def test_stats_have_the_declared_types(store):
    assert conforms(store.stats(), kvtier.Stats)


def test_the_declared_types_are_those_of_the_header():
    root = Path(__file__).parents[2]
    made = subprocess.check_output([root / "scripts/stats-types"], text=True)
    assert made == (root / "python/kvtier/_stats.py").read_text(), "run `make format`"
