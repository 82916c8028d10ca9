import json
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest
from support import MIB, config, disk_tier, memory_tier, payload, read, run_python, top_tier

import kvtier


@pytest.mark.parametrize("convert", [str, Path])
def test_a_config_may_be_a_file(tmp_path, convert):
    file = tmp_path / "kv.yaml"
    file.write_text(json.dumps(config(memory_tier(2))))
    with kvtier.open(convert(file)) as store:
        assert top_tier(store)["capacity_bytes"] == 2 * MIB


def test_no_config_means_the_file_in_the_environment(tmp_path, monkeypatch):
    file = tmp_path / "kv.yaml"
    file.write_text(json.dumps(config(memory_tier(3))))
    monkeypatch.setenv("KVTIER_CONFIG", str(file))
    with kvtier.open() as store:
        assert top_tier(store)["capacity_bytes"] == 3 * MIB


def test_the_default_is_memory_over_the_cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with kvtier.open() as store:
        assert [tier["type"] for tier in store.stats()["tiers"]] == ["memory", "filesystem"]
    assert (tmp_path / "kvtier").is_dir()


def test_a_dict_may_hold_paths_tuples_mappings_and_numpy_numbers(tmp_path):
    folder = tmp_path / 'a "dossier" é 🔑: #1'
    tier = disk_tier(folder) | {"path": folder, "capacity_gb": np.float32(0.5)}
    storage = {"tiers": (MappingProxyType(tier),), "copy_threads": np.int64(1)}
    with kvtier.open(MappingProxyType({"storage": storage})) as store:
        assert top_tier(store)["capacity_bytes"] == 512 * MIB
    assert folder.is_dir()


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (config(memory_tier() | {"capcity_gb": 1}), kvtier.ConfigError, 'mean "capacity_gb"'),
        (config(memory_tier(float("nan"))), kvtier.ConfigError, "capacity_gb"),
        (config(memory_tier() | {"name": object()}), kvtier.ConfigError, "cannot be a setting"),
        ("no-such-file.yaml", kvtier.ConfigError, "no-such-file.yaml"),
        ("not-utf8-\udcff.yaml", kvtier.ConfigError, "not-utf8-"),
        (7, TypeError, "not int"),
    ],
)
def test_a_bad_config_is_refused(bad, error, message):
    with pytest.raises(error, match=message):
        kvtier.open(bad)


def test_no_usable_tier_is_a_store_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(kvtier.StoreError, match="file"):
        kvtier.open(config(disk_tier(tmp_path / "file" / "disk")))


def test_errors_extend_the_builtin_ones():
    assert issubclass(kvtier.ConfigError, ValueError)
    assert issubclass(kvtier.StoreError, RuntimeError)


def test_a_reopened_store_has_what_was_put_and_not_what_was_removed(persistent):
    with kvtier.open(persistent) as store:
        store.put(["a", "b"], [payload(1, MIB), b"2"])
        store.remove(["b"])
    with kvtier.open(persistent) as store:
        assert store.contains(["a", "b"]) == [True, False]
        assert read(store, "a", MIB) == payload(1, MIB)


ARGUMENTS = {
    "lookup contains touch prefetch view remove commit": ([],),
    "submit_lookup submit_contains submit_remove": ([],),
    "get put reserve submit_get submit_put": ([], []),
    "get_ranges submit_get_ranges": ([], [], []),
    "clear flush stats poll event_fd": (),
    "wait": (1,),
}


@pytest.mark.parametrize(
    ("name", "args"), [(name, args) for names, args in ARGUMENTS.items() for name in names.split()]
)
def test_a_closed_store_refuses_every_call(store, name, args):
    store.close()
    with pytest.raises(kvtier.StoreError, match="closed"):
        getattr(store, name)(*args)


def test_with_closes_and_lets_the_bodys_exception_out(persistent):
    with pytest.raises(KeyError), kvtier.open(persistent) as store:
        raise KeyError
    with pytest.raises(kvtier.StoreError, match="closed"):
        store.flush()


@pytest.mark.parametrize(
    ("body", "expected"),
    [("pass", "StoreError\n"), ("1 / 0", "also StoreError\nZeroDivisionError\n")],
)
def test_a_failed_close_is_raised_unless_it_would_mask_the_body(persistent, body, expected):
    source = f"""
        import resource, sys
        sys.unraisablehook = lambda info: print("also", info.exc_type.__name__)
        try:
            with kvtier.open(config) as store:
                resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
                assert all(store.put(["a"], [bytes(1 << 20)]))
                {body}
        except Exception as error:
            print(type(error).__name__)
    """
    assert run_python(source, persistent) == expected


def test_a_store_that_is_never_destroyed_is_flushed_at_exit(persistent):
    source = """
        import ctypes
        store = kvtier.open(config)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(store))
        store.put([str(i) for i in range(16)], [bytes(1 << 20)] * 16)
    """
    run_python(source, persistent)
    with kvtier.open(persistent) as store:
        assert store.lookup([str(i) for i in range(16)]) == 16


def test_daemon_threads_inside_calls_do_not_spoil_the_exit():
    source = """
        import contextlib, threading, time
        store = kvtier.open(config)
        def spin():
            while True:
                with contextlib.suppress(kvtier.StoreError):
                    store.poll(0.001)
        for _ in range(4):
            threading.Thread(target=spin, daemon=True).start()
        time.sleep(0.05)
        print("done")
    """
    assert run_python(source, config(memory_tier())) == "done\n"


def test_a_forked_child_can_neither_use_nor_close_what_it_inherits(persistent):
    source = """
        import os, sys
        store = kvtier.open(config)
        store.put(["a"], [b"1"])
        view, = store.view(["a"])
        ticket = store.submit_get(["a"], [bytearray(1)])
        if os.fork() == 0:
            for use in (lambda: view.data, lambda: store.lookup(["a"])):
                try:
                    use()
                except kvtier.StoreError:
                    print("refused")
            store.close()
            sys.exit()
        print(os.wait()[1], store.wait(ticket).prefix, bytes(view.data), store.lookup(["a"]))
    """
    assert run_python(source, persistent) == "refused\nrefused\n0 1 b'1' 1\n"


def test_importing_loads_no_array_library():
    assert run_python("import sys; print({'numpy', 'torch'} & set(sys.modules))") == "set()\n"
