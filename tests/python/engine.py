"""Stands for an engine: it runs each line of Python that it is sent. See `hosts.Engine`."""

import base64
import os
import pickle
import sys

import chains

import kvtier

TRIPPED = b"tripped\n"  # See tripwire.c.


def encode(value):
    return base64.b64encode(pickle.dumps(value)) + b"\n"


def decode(line):
    return pickle.loads(base64.b64decode(line))


def run(source, scope):
    try:
        code = compile(source, "<test>", "eval")
    except SyntaxError:
        code = compile(source, "<test>", "exec")
    return eval(code, scope)


def main():
    scope = vars(chains) | {"kvtier": kvtier, "os": os}
    for line in sys.stdin.buffer:
        source, names = decode(line)
        scope |= names
        try:
            outcome = run(source, scope)
        except Exception as error:
            outcome = error
        sys.stdout.buffer.write(encode(outcome))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
