"""What the engine adapters share: the checkpoint fingerprint, and the store that may be absent."""

import os
import shutil
import time

import pytest
from support import MIB, OK, config, disk_tier, payload

import kvtier
from kvtier.integrations import UnsupportedError, checkpoint
from kvtier.integrations.checkpoint import find_checkpoint, fingerprint_checkpoint
from kvtier.integrations.connection import Connection


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_SETTLED_NS", 0)
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "model.safetensors").write_bytes(payload(0, 3 * MIB))
    (folder / "config.json").write_text('{"rope_theta": 10000}')
    return folder


def test_a_copy_elsewhere_has_the_same_fingerprint(model, tmp_path):
    copy = shutil.copytree(model, tmp_path / "copy")
    (copy / "README.md").write_text("notes")
    for unused in ("tokenizer.json", "trainer_state.json", "all_results.json", "training_args.bin"):
        (copy / unused).write_text("{}")
    assert fingerprint_checkpoint(copy) == fingerprint_checkpoint(model)


@pytest.mark.parametrize(
    ("name", "offset"), [("model.safetensors", 2 * MIB + 7), ("config.json", 15)]
)
def test_one_byte_changes_it_even_with_the_old_mtime(model, name, offset):
    before, times = fingerprint_checkpoint(model), (model / name).stat()
    time.sleep(0.02)  # A tick of the filesystem's clock.
    data = bytearray((model / name).read_bytes())
    data[offset] ^= 1
    (model / name).write_bytes(data)
    os.utime(model / name, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert fingerprint_checkpoint(model) != before


def test_unchanged_weights_are_read_once(model, monkeypatch):
    before, real, read = fingerprint_checkpoint(model), checkpoint._digest, []
    monkeypatch.setattr(
        checkpoint, "_digest", lambda file, size: read.append(file.name) or real(file, size)
    )
    assert fingerprint_checkpoint(model) == before
    assert read == ["config.json"]


def test_weights_that_are_newer_than_the_engine_are_refused(model):
    assert fingerprint_checkpoint(model, loaded_after=time.time() + 1)
    with pytest.raises(UnsupportedError, match="changed after"):
        fingerprint_checkpoint(model, loaded_after=checkpoint.process_start_time())


def test_what_is_no_checkpoint_is_refused(tmp_path):
    with pytest.raises(UnsupportedError, match="holds no weights"):
        fingerprint_checkpoint(tmp_path)
    with pytest.raises(UnsupportedError, match="neither a local path"):
        find_checkpoint("s3://bucket/model")


def test_a_connection_retries_until_the_store_opens(tmp_path, caplog):
    blocker = tmp_path / "mount"
    blocker.write_text("not a folder")
    connection = Connection(config(disk_tier(blocker / "kv")), lambda: "model")
    assert connection.wait(60) is None
    assert "trying again" in caplog.text
    blocker.unlink()
    deadline = time.monotonic() + 60
    while connection.store is None and time.monotonic() < deadline:
        time.sleep(0.01)
    assert connection.store.put(["a"], [b"x"]) == [OK]
    connection.close()
    assert connection.store is None


def test_a_connection_gives_up_on_an_unsupported_model_and_says_why(persistent, caplog):
    def namespace():
        raise UnsupportedError("its weights are hidden")

    connection = Connection(persistent, namespace)
    assert connection.wait(60) is None
    assert "running uncached: its weights are hidden" in caplog.text


def test_a_connection_refuses_a_bad_config_at_once():
    with pytest.raises(kvtier.ConfigError, match="storge"):
        Connection({"storge": {}}, lambda: "model")
