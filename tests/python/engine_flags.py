"""Runs `kvtier engine-config`, and has a real shell split what it prints."""

import json
import subprocess

from kvtier._config import PROGRAM

AWKWARD_NAME = 'it\'s a "$(exit 1)" `x` \\ * é 😀\n{a,b}.yaml'


def run(*arguments, **options):
    command = [PROGRAM, "engine-config", *arguments]
    return subprocess.run(command, capture_output=True, timeout=60, **options)


def printed_flags(*arguments, **options):
    done = run(*arguments, **options)
    assert (done.returncode, done.stderr) == (0, b"")
    (line,) = done.stdout.decode("ascii").splitlines()
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\0' {line}"], text=True)
    return words.split("\0")[:-1]


def awkward_config(folder, settings):
    file = folder / AWKWARD_NAME
    file.write_text(json.dumps(settings))
    return file
