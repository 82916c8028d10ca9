"""Real processes that are killed, forked, sandboxed or short of disk."""

import random
import signal
import subprocess
import sys
import time

import fault_scenarios
import pytest
from chains import chain, hits, put
from fault_scenarios import stack
from processes import named_shared_memory

import kvtier

PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount"]


def command(*arguments):
    return [sys.executable, fault_scenarios.__file__, *map(str, arguments)]


def run(*arguments, prefix=()):
    done = subprocess.run(
        [*prefix, *command(*arguments)], capture_output=True, text=True, timeout=240, check=False
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("durability", ["relaxed", "strict"])
def test_kill_9_keeps_what_was_promised_and_revives_nothing(tmp_path, durability):
    rng = random.Random(1)
    promises = {"kept": [], "gone": []}
    shared_memory = named_shared_memory()
    for life in range(10):
        arguments = command("write_until_killed", tmp_path, life, durability)
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as writer:
            lines = [writer.stdout.readline() for _ in range(rng.randrange(2, 8))]
            time.sleep(rng.random() / 50)
            writer.kill()
            lines += writer.stdout.readlines()
        assert writer.returncode == -signal.SIGKILL
        for verb, name in (line.split() for line in lines if line.endswith("\n")):
            promises[verb] += chain(name)
        with kvtier.open(stack(tmp_path, capacity_gb=4)) as store:
            assert hits(store, promises["kept"]) == len(promises["kept"])
            assert not any(store.contains(promises["gone"]))
            # Whatever else survived is exact, and no key is stuck.
            unsettled = [key for step in range(3) for key in chain(f"{life}-{step * 3}")]
            hits(store, unsettled)
            assert all(put(store, unsettled))
            assert hits(store, unsettled) == len(unsettled)
    assert promises["kept"]
    assert promises["gone"]
    assert named_shared_memory() <= shared_memory


@pytest.mark.parametrize(
    ("restriction", "access"),
    [
        ("deny_io_uring", "threads"),
        ("deny_io_uring_enter", "threads"),
        ("deny_direct_io", "buffered"),
        ("deny_fallocate", "no fallocate"),
    ],
)
def test_works_without_a_kernel_feature_and_says_so(tmp_path, restriction, access):
    run("restricted", tmp_path, restriction, access)


def test_works_when_io_uring_is_denied_after_opening(tmp_path):
    run("io_uring_denied_midway", tmp_path)


def test_works_with_a_small_dev_shm_and_a_tiny_memlock_limit(tmp_path):
    run("tight_limits", tmp_path, prefix=PRIVATE_MOUNTS)


@pytest.mark.parametrize("fallocate", ["yes", "no"])
def test_the_floor_holds_when_another_program_fills_the_disk(tmp_path, fallocate):
    run("floor_holds", tmp_path, fallocate, prefix=PRIVATE_MOUNTS)


@pytest.mark.parametrize("with_memory", ["yes", "no"])
def test_a_full_disk_is_reported_and_heals(tmp_path, with_memory):
    run("full_disk", tmp_path, with_memory, prefix=PRIVATE_MOUNTS)


def test_forking_under_load_harms_neither_parent_nor_child(tmp_path):
    run("forks_under_load", tmp_path)


def test_a_forked_child_can_read_an_array_made_from_a_view(tmp_path):
    run("child_reads_an_inherited_view", tmp_path)


def test_a_multiprocessing_worker_flushes_when_it_ends(tmp_path):
    run("worker_leaves_its_store_open", tmp_path)


def test_the_lock_is_the_parents_alone_and_dies_with_it(tmp_path):
    arguments = command("fork_and_wait_to_be_killed", tmp_path)
    settings = stack(tmp_path, with_memory=False)
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"forked\n"
        with kvtier.open(settings) as store:
            assert store.stats()["owner_pid"] == parent.pid
        parent.kill()
        parent.wait()
        # Its child lives until standard input closes.
        with kvtier.open(settings) as store:
            assert hits(store, chain("a")) == 8
