import ast
import importlib.metadata
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import run_python

import kvtier
from kvtier import _bench, _native

ROOT = Path(__file__).parents[2]
each_module = pytest.mark.parametrize("module", [_native, _bench], ids=["_native", "_bench"])


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@each_module
def test_a_module_exports_only_its_init_function(module):
    symbols = output("nm", "--dynamic", "--defined-only", "--just-symbols", module.__file__)
    assert symbols.split() == ["PyInit_" + module.__name__.removeprefix("kvtier.")]


@each_module
def test_a_module_links_nothing_that_an_engine_brings(module):
    libraries = re.findall(r"^\s*(lib\S+)", output("ldd", module.__file__), re.MULTILINE)
    assert "libc.so.6" in libraries
    assert [name for name in libraries if re.search("torch|cuda|grpc|protobuf", name)] == []


def test_the_version_is_the_distributions():
    assert kvtier.__version__ == importlib.metadata.version("kvtier")


def test_python_m_runs_the_command_and_keeps_its_exit_status():
    assert kvtier.__version__ in output(sys.executable, "-m", "kvtier", "--version")
    with pytest.raises(subprocess.CalledProcessError):
        output(sys.executable, "-m", "kvtier", "--no-such-option")


def public(names):
    return {name for name in names if not name.startswith("_")}


def parameters(function):
    arguments = function.args
    return [a.arg for a in arguments.args], [a.arg for a in arguments.kwonlyargs]


def declared(node):
    named = {item.name: item for item in node.body if hasattr(item, "name")}
    assigned = [item.target.id for item in node.body if isinstance(item, ast.AnnAssign)]
    members = [item.targets[0].id for item in node.body if isinstance(item, ast.Assign)]
    return named | dict.fromkeys(assigned + members)


def test_the_stub_declares_what_the_module_has():
    stub = declared(ast.parse((ROOT / "python/kvtier/_native.pyi").read_text()))
    assert public(stub) == public(dir(_native))
    for name in public(stub):
        if isinstance(stub[name], ast.ClassDef):
            assert public(declared(stub[name])) == public(vars(getattr(_native, name))), name
    methods = declared(stub["Store"])
    for name in public(methods):
        signature = getattr(kvtier.Store, name).__nb_signature__[0][0]
        real = ast.parse(re.sub(r"\\=?\d+", "0", signature) + ": ...").body[0]
        assert parameters(methods[name]) == parameters(real), name


def test_the_examples_in_the_api_reference_run(tmp_path):
    text = (ROOT / "docs/api.md").read_text()
    examples = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert len(examples) >= 5
    run_python("\n".join(examples), XDG_CACHE_HOME=str(tmp_path))
