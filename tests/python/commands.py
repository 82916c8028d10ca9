"""Runs the subcommands that look after a store."""

import json
import subprocess
import sys

from processes import PATIENCE_S

from kvtier._config import PROGRAM


class Command:
    """`kvtier`, with one config."""

    def __init__(self, host, settings):
        self.file = host.save(settings)

    def run(self, *arguments, status=0, program=(PROGRAM,), **options):
        done = subprocess.run(
            [*program, *arguments, "--config", self.file],
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
            **options,
        )
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def complaint(self, *arguments, status=1):
        return self.run(*arguments, status=status).stderr


# This way of starting it tells it which interpreter has the S3 extra.
THROUGH_PYTHON = (sys.executable, "-m", "kvtier")


def files_under(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
