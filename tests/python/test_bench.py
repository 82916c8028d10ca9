"""`kvtier bench`, through the installed command, at sizes too small to time anything."""

import json
import os
import pty
import shutil
import signal
import statistics
import subprocess
import sysconfig
import time
from pathlib import Path

import pytest

import kvtier
from kvtier import _bench_driver

COMMAND = str(Path(sysconfig.get_path("scripts")) / "kvtier")
TINY = {
    "--working-set": "2M",
    "--block-sizes": "64K",
    "--rounds": "1",
    "--stored-blocks": "1000",
    "--restart-blocks": "500",
}
CELLS = [
    "memory put free",
    "memory put evict",
    "memory get warm",
    "disk put buffered",
    "disk put direct",
    "disk get cold",
    "disk get cached",
    "stack put write-behind",
    "stack get promote",
    "memory lookup hit",
    "disk lookup hit",
    "stack lookup hit",
    "disk restart warm",
    "disk restart cold",
    "memory footprint full",
    "disk footprint full",
]
both_apis = pytest.mark.parametrize("api", ["cpp", "python"])


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The default place for the bench's folders. No run may leave anything there, or at home."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    for name in ("TMPDIR", "HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(folder))
    yield folder
    assert list(folder.iterdir()) == []


pytestmark = pytest.mark.usefixtures("scratch")


def arguments(options, *more):
    words = [*options.split(), *map(str, more)]
    defaults = [f"{name}={value}" for name, value in TINY.items() if name not in words]
    return [*defaults, *words]


def bench(options, *more, **kwargs):
    command = [COMMAND, "bench", *arguments(options, *more)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, **kwargs)


def report(options, *more):
    done = bench(f"--json {options}", *more)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def names(cells):
    return [f"{cell['tier']} {cell['op']} {cell['case']}" for cell in cells]


def write_config(folder, *tiers, **settings):
    file = folder / "kvtier.yaml"
    file.write_text(json.dumps({"storage": {"tiers": tiers, **settings}}))
    return file


def test_version_is_the_packages():
    assert subprocess.check_output([COMMAND, "--version"], text=True).split() == [
        "kvtier",
        kvtier.__version__,
    ]


def test_no_subcommand_lists_the_subcommands():
    done = subprocess.run([COMMAND], capture_output=True, text=True)
    assert done.returncode == 2
    assert "bench" in done.stderr


@both_apis
def test_a_default_run_measures_every_cell(api):
    result = report(f"--api {api}")
    assert result["api"] == api
    assert names(result["cells"]) == CELLS
    for cell in result["cells"]:
        transfer = cell["op"] in ("put", "get")
        assert (cell["ceiling"] is not None) == transfer
        assert (cell["peer"] is not None) == (transfer and cell["tier"] == "disk")
        if transfer or cell["op"] == "lookup":
            assert cell["result"] > 0
            assert 0 < cell["p50_us"] <= cell["p99_us"]
        if cell["op"] == "restart":
            assert 0 < cell["notes"]["open_ms"] <= cell["result"]


@both_apis
def test_a_sharing_run_measures_attached_stores_beside_their_rivals(api):
    cells = report(f"--api {api} --sharing --redis --working-set 8M")["cells"]
    rivals = dict(zip(names(cells), (list(cell["ceiling_sweep"]) for cell in cells), strict=True))
    transfers = [f"{tier} {op}" for tier in ("memory", "disk", "stack") for op in ("put", "get")]
    assert rivals == {
        **{f"{transfer} attached": ["embedded"] for transfer in transfers},
        "memory get 8-clients": ["2 clients"],
        "stack get beside-disk": ["alone"],
        "memory lookup attached": ["a bare round trip"],
        "disk restart takeover": [],
    }
    assert all(cell["result"] > 0 for cell in cells)
    assert [cell["peer"] is not None for cell in cells] == [True] * 2 + [False] * 8


def test_a_missing_redis_is_named(tmp_path):
    done = bench("--sharing --redis --tiers memory", env={**os.environ, "PATH": str(tmp_path)})
    assert done.returncode == 1
    assert "cannot run redis-server" in done.stderr


def test_ratios_are_medians_of_each_rounds_ratio():
    [cell] = report("--cases cold --ops get --rounds 4")["cells"]
    assert len(cell["rounds"]) == 4
    assert cell["result"] == pytest.approx(statistics.median(cell["rounds"]))
    for ratio, rival in (("ratio", "ceiling_rounds"), ("peer_ratio", "peer_rounds")):
        ratios = [ours / theirs for ours, theirs in zip(cell["rounds"], cell[rival], strict=True)]
        assert cell[ratio] == pytest.approx(statistics.median(ratios))


def test_lists_multiply_and_batches_shrink_to_the_working_set():
    lists = "--block-sizes 16K,512K --batch-sizes 1,128 --threads 1,2"
    cells = report(f"--tiers memory --ops get {lists}")["cells"]
    assert [(cell["block_bytes"] >> 10, cell["batch"], cell["threads"]) for cell in cells] == [
        (16, 1, 1),
        (16, 1, 2),
        (16, 128, 1),
        (16, 64, 2),
        (512, 1, 1),
        (512, 1, 2),
        (512, 4, 1),
        (512, 2, 2),
    ]


def test_the_copy_ceiling_runs_on_as_many_threads_as_the_store():
    [cell] = report("--tiers memory --ops get --threads 2 --copy-threads 3")["cells"]
    assert "memcpy x4" in cell["ceiling_sweep"]


@both_apis
def test_odd_sizes_in_misaligned_pieces_verify_from_several_threads(api):
    layout = "--block-sizes 12345 --pieces 7 --misalign 3 --batch-sizes 9 --threads 3"
    cells = report(f"--api {api} --ops put,get {layout}")["cells"]
    assert names(cells) == CELLS[:9]
    assert {cell["blocks"] for cell in cells} == {(2 << 20) // 12345}


def test_striping_leaves_each_path_as_it_was(tmp_path):
    paths = [tmp_path / "drive a", tmp_path / "drive:b"]
    for path in paths:
        path.mkdir()
        (path / "mine").write_text("kept")
    result = report("--tiers disk --ops put,get", "--path", paths[0], "--path", paths[1])
    assert result["paths"] == [str(path) for path in paths]
    assert [[file.read_text() for file in path.iterdir()] for path in paths] == [["kept"]] * 2


@both_apis
def test_a_config_gives_its_settings_but_not_its_folder(api, tmp_path):
    cache = tmp_path / "cache"
    tier = {"name": "d", "type": "nvme", "enabled": True, "path": str(cache)}
    tier |= {"io_engine": "threads", "high_watermark": 0.9, "low_watermark": 0.7}
    file = write_config(tmp_path, tier, copy_threads=3, durability="strict")
    result = report(f"--api {api} --ops put,get", "--config", file)
    assert result["copy_threads"] == 3
    assert names(result["cells"]) == CELLS[3:7]
    assert all("threads" in cell["access"] for cell in result["cells"])
    assert not cache.exists()


def test_a_tier_that_the_config_lacks_is_refused(tmp_path):
    file = write_config(tmp_path, {"name": "m", "type": "memory", "enabled": True})
    done = bench("--tiers disk", "--config", file)
    assert done.returncode == 2
    assert "enables only a memory tier" in done.stderr


def test_fio_joins_the_sweep(tmp_path):
    path = tmp_path / "with:colon"
    path.mkdir()
    cells = report("--fio --ops put,get --cases direct,cold", "--path", path)["cells"]
    assert [cell["ceiling_sweep"]["fio 1M x32"] > 0 for cell in cells] == [True, True]
    assert list(path.iterdir()) == []


def test_a_missing_fio_is_named_before_the_run(tmp_path):
    done = bench("--fio", env={**os.environ, "PATH": str(tmp_path)})
    assert (done.returncode, done.stdout) == (2, "")
    assert "cannot run fio" in done.stderr


def test_the_table_shows_only_the_columns_in_use():
    done = bench("--tiers memory --ops get")
    *_, heading, row = done.stdout.splitlines()
    assert "ratio" in heading
    assert "peer" not in heading
    assert row.split()[:6] == ["memory", "get", "warm", "64K", "32", "1"]
    assert done.stderr == ""


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", buffering=0) as screen, os.fdopen(theirs, "wb") as terminal:
        command = [COMMAND, "bench", *arguments("--tiers memory --ops put --json")]
        output = subprocess.check_output(command, stderr=terminal)
        shown = b""
        while not shown.endswith(b"\r\x1b[K"):
            shown += screen.read(4096)
    assert b"1/2 memory put evict 64K" in shown
    assert len(json.loads(output)["cells"]) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--tiers tape", "tape not in"),
        ("--block-sizes 0", '"0" is not a size'),
        ("--block-sizes 5G", "from 1 to 4G"),
        ("--block-sizes 16Q", '"16Q" is not a size'),
        ("--block-sizes 4M", "holds no block of 4M"),
        ("--block-sizes 1M --threads 3", "only 2 blocks"),
        ("--block-sizes 4 --pieces 5", "cannot be split into 5 pieces"),
        ("--threads 0", "from 1 to 256"),
        ("--batch-sizes -1", '"-1" is not a whole number'),
        ("--rounds many", '"many" is not a whole number'),
        ("--misalign 4096", "from 0 to 4095"),
        ("--working-set 100", "at least 16K"),
        ("--working-set 500T", "GiB of memory"),
        ("--tiers memory --ops restart", "select nothing"),
        ("--path no-such-folder", "no-such-folder"),
        ("--config no-such.yaml", "no-such.yaml"),
        ("--colour", "--colour"),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    done = bench(options)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_run_that_would_fill_the_disk_is_refused(tmp_path, scratch):
    # A low watermark multiplies the capacity that holds the working set.
    share = (2 << 20) / (2 * shutil.disk_usage(scratch).total)
    tier = {"name": "d", "type": "nvme", "enabled": True, "path": "d", "low_watermark": share}
    done = bench("--ops put", "--config", write_config(tmp_path, tier))
    assert done.returncode == 2
    assert f"GiB of disk space in {scratch}" in done.stderr


@both_apis
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_removes_the_folders(api, stop, scratch):
    endless = f"--api {api} --tiers disk --rounds 1000 --working-set 16M"
    with subprocess.Popen(
        [COMMAND, "bench", *arguments(endless)],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not any(scratch.glob("*/peer-*")):
            time.sleep(0.01)
        process.send_signal(stop)
        assert b"interrupted" in process.communicate()[1]
    assert process.returncode == 128 + stop
    assert list(scratch.iterdir()) == []


def flip_the_last_byte(store, keys, buffers):
    statuses = store.get(keys, buffers)
    buffers[-1][-1] ^= 1
    return statuses


def swap_two_blocks(store, keys, buffers):
    return store.get(keys, [buffers[1], buffers[0], *buffers[2:]])


def fill_nothing(store, keys, buffers):
    return [kvtier.Status.OK] * len(keys)


def lose_a_block(store, keys, buffers):
    store.remove(keys[-1:])
    return store.get(keys, buffers)


def close_first(store, keys, buffers):
    store.close()
    return store.get(keys, buffers)


class FaultyStore:
    """A real store whose gets go wrong."""

    def __init__(self, store, fault):
        self.store = store
        self.get = lambda keys, buffers: fault(store, keys, buffers)

    def __getattr__(self, name):
        return getattr(self.store, name)


@pytest.mark.parametrize("op", ["get", "put"])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (flip_the_last_byte, "wrong byte at offset 65535"),
        (swap_two_blocks, "wrong byte"),
        (fill_nothing, "wrong byte"),
        (lose_a_block, "gave MISS"),
        (close_first, "closed"),
    ],
)
def test_a_wrong_answer_fails_the_run(op, fault, message, monkeypatch, capfd):
    real_open = kvtier.open
    monkeypatch.setattr(kvtier, "open", lambda config: FaultyStore(real_open(config), fault))
    assert _bench_driver.main(arguments(f"--api python --tiers memory --ops {op} --json")) == 1
    output, errors = capfd.readouterr()
    assert output == ""
    assert message in errors
