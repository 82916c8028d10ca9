"""Installs a copy of the working tree in each supported way, and uses the result from elsewhere.

Every build is two folders below its source, as the Makefile's are, so that ccache serves it.
"""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
VERSION = re.search(r"project\(kvtier VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
BASE_LIBRARIES = r"lib(c|m|z|dl|rt|resolv|pthread|gcc_s|stdc\+\+)\.so"

USE_THE_PACKAGE = """
import importlib.metadata, importlib.resources, sys
import kvtier, kvtier._bench

assert kvtier.__file__.startswith(sys.prefix)
files = importlib.resources.files("kvtier")
assert all((files / name).is_file() for name in ("py.typed", "_native.pyi"))
assert (files / "integrations").is_dir()
metadata = importlib.metadata.metadata("kvtier")
assert metadata["License-Expression"] == "Apache-2.0"
assert "transformers" in metadata.get_all("Provides-Extra")

with kvtier.open() as store:
    store.put(["a"], [b"block"])
with kvtier.open() as store:
    print(metadata["Version"], bytes(store.view(["a"])[0].data).decode())
"""

USE_UMBPS_NAMES = """
import importlib.metadata
import mori.umbp
from mori.cpp import MemoryLocationType, UMBPMasterClient

config = mori.umbp.UMBPConfig()
config.dram.capacity_bytes = 1 << 20
client, buffer = mori.umbp.UMBPClient(config), mori.umbp.UMBPHostMemAllocator().alloc(5)
assert client.put_from_ptr("a", buffer.ptr, 5) and client.exists("a")
print(importlib.metadata.version("kvtier-mori"))
"""


def run(*command, cwd=None, succeeds=True, **env):
    done = subprocess.run(
        command,
        cwd=cwd,
        env=os.environ | env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert (done.returncode == 0) == succeeds, done.stdout
    return done.stdout


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("SKBUILD_BUILD_DIR", "build/pip")
    config = tmp_path / "kvtier.yaml"
    config.write_text("storage: {fallback_local: {path: blocks, min_free_gb: 0}}")
    monkeypatch.setenv("KVTIER_CONFIG", str(config))


@pytest.fixture
def source(tmp_path):
    """What a clone would hold if the working tree were committed."""
    copy = tmp_path / "source"
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in names.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, copy / name)
    return copy


@pytest.fixture
def venv(tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    return tmp_path / "venv"


def assert_package_works(venv):
    assert run(venv / "bin/python", "-c", USE_THE_PACKAGE).endswith(f"{VERSION} block\n")
    run(venv / "bin/python", "-c", "import kvtier.integrations.checkpoint")
    assert "--kv-transfer-config" in run(venv / "bin/kvtier", "engine-config", "vllm")
    assert VERSION in run(venv / "bin/kvtier", "--version")
    assert VERSION in run(venv / "bin/python", "-m", "kvtier", "--version")
    assert "--api" in run(venv / "bin/kvtier", "bench", "--api", "python", "--help")


def test_pip_installs_a_folder(source, venv):
    run(venv / "bin/pip", "install", ".", cwd=source)
    assert "No module" in run(venv / "bin/python", "-c", "import mori", succeeds=False)
    run(venv / "bin/pip", "install", "--no-deps", "./compat/mori", cwd=source)
    shutil.rmtree(source)
    assert_package_works(venv)
    assert (
        run(venv / "bin/python", "-c", USE_UMBPS_NAMES, XDG_CACHE_HOME=str(venv)) == f"{VERSION}\n"
    )
    assert "must be like unix:" in run(venv / "bin/umbp_standalone_server", "x", succeeds=False)
    assert "not HOST:PORT" in run(venv / "bin/umbp_master", "x", succeeds=False)


def test_pip_installs_a_git_url(source, venv):
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    run("git", *identity, "commit", "--no-gpg-sign", "--message=Snapshot", cwd=source)
    run(venv / "bin/pip", "install", f"git+{source.as_uri()}")
    shutil.rmtree(source)
    assert_package_works(venv)


def test_the_wheel_brings_its_own_libraries(venv, tmp_path):
    run("make", "wheel", f"DIST={tmp_path / 'dist'}", cwd=ROOT)
    (wheel,) = (tmp_path / "dist").iterdir()
    assert "manylinux" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        folders = {name.split("/")[0] for name in archive.namelist()}
    assert folders == {"kvtier", "kvtier.libs", f"kvtier-{VERSION}.dist-info"}
    run(venv / "bin/pip", "install", "--only-binary=:all:", wheel)
    assert_package_works(venv)

    (package,) = venv.glob("lib/python*/site-packages/kvtier")
    for binary in [*package.glob("*.so"), package / "bin/kvtier"]:
        loaded = dict(re.findall(r"(\S+) => (\S+)", run("ldd", binary)))
        outside = [name for name, path in loaded.items() if not path.startswith(str(venv))]
        assert [name for name in outside if not re.match(BASE_LIBRARIES, name)] == []


def example(language):
    text = (ROOT / "docs/api.md").read_text()
    return re.search(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)[1]


def test_the_documented_cpp_example_builds_against_the_installed_library(source, tmp_path):
    prefix, project = tmp_path / "prefix", tmp_path / "example"
    run("cmake", "-S", source, "-B", source / "build/release")
    run("cmake", "--build", source / "build/release")
    run("cmake", "--install", source / "build/release", "--prefix", prefix)
    shutil.rmtree(source)
    assert VERSION in run(prefix / "bin/kvtier", "--version")

    project.mkdir()
    (project / "CMakeLists.txt").write_text(example("cmake"))
    (project / "example.cc").write_text(example("cpp"))
    run("cmake", "-S", project, "-B", project / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", project / "build")
    assert run(project / "build/example").endswith("attention state\n")
    assert re.search(rf"libkvtier\.so\S* => {prefix}", run("ldd", project / "build/example"))


def test_missing_libraries_are_named_with_the_apt_command(tmp_path):
    output = run(
        *("cmake", "-S", ROOT, "-B", "build", "-DCMAKE_DISABLE_FIND_PACKAGE_CLI11=ON"),
        succeeds=False,
        PKG_CONFIG_LIBDIR=str(tmp_path),
    )
    packages = re.search(r"sudo apt-get install (.*)", output)[1].split()
    assert {"liburing-dev", "libisal-dev", "libcli11-dev"} <= set(packages)
    assert "libfmt-dev" not in packages
