"""Loop devices over a test's own files, and stores on raw drives. It needs root."""

import os
import shutil
import subprocess
from pathlib import Path

from chains import hits
from commands import Command
from processes import PATIENCE_S
from support import MIB, config

import kvtier
from kvtier._config import PROGRAM


def run(*command, **options):
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, text=True, **options
    ).stdout.strip()


def loop_over(host, image, *options):
    device = run("losetup", "--find", "--show", *options, image)
    # While this descriptor is open, detaching only marks the device to go at its last close. So
    # none is left by a test that is killed, and the name stays this test's until its end.
    host.callback(os.close, os.open(device, os.O_RDONLY))
    run("losetup", "--detach", device)
    return device


def new_image(host, name, mib=64):
    image = host.folder / f"{name}.img"
    with image.open("wb") as file:
        file.truncate(mib * MIB)
    return image


def format_devices(*arguments, status=0):
    """What the command said."""
    command = [PROGRAM, "format", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def overwrite(path, offset, data):
    with Path(path).open("r+b") as file:
        file.seek(offset)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


class RawStore(Command):
    """A config with one raw tier, after any `above`."""

    def __init__(self, host, *paths, state="state", above=(), **keys):
        self.host = host
        self.state = host.folder / state
        self.tier = {"name": "raw", "type": "nvme", "enabled": True, "state_dir": str(self.state)}
        self.tier |= ({"path": list(map(str, paths))} if paths else {}) | keys
        self.settings = config(*above, self.tier, recovery_wait_s=PATIENCE_S)
        super().__init__(host, self.settings)

    def open(self, namespace=""):
        return kvtier.open(self.settings, namespace)

    def hits(self, keys, namespace=""):
        with self.open(namespace) as store:
            return hits(store, keys)

    def folder(self):
        (only,) = self.state.glob("*/kvtier-store")
        return only

    def back_up(self):
        """Gives a way to put back the files of now whose names match a pattern."""
        saved = {file: file.read_bytes() for file in self.folder().iterdir() if file.is_file()}

        def restore(pattern="*"):
            for file in self.folder().glob(pattern):
                file.unlink()
            for file, data in saved.items():
                if file.match(pattern):
                    file.write_bytes(data)

        return restore

    def lose_state(self):
        shutil.rmtree(self.state)
