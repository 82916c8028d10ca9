"""Measures `kvtier master`, with its state in memory and then in Redis."""

import argparse
import contextlib
import resource
import socket
import subprocess
import tempfile
from pathlib import Path

from kvtier._config import PROGRAM


def start(stack, ready, *command):
    """Returns the process's id, and the line that says that it is ready."""
    process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    stack.callback(process.kill)
    return str(process.pid), next(line for line in process.stdout if ready in line)


def measure(driver, locations, nodes, in_redis):
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        token, flags, redis = Path(folder) / "token", [], []
        if in_redis:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                port = probe.getsockname()[1]
            settings = "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", folder
            redis = [start(stack, "Ready to accept", "redis-server", *settings)[0]]
            flags = ["--redis", f"redis://127.0.0.1:{port}"]
        listen = "--listen", "127.0.0.1:0", "--token-file", token
        pid, line = start(stack, "listening", PROGRAM, "master", *listen, *flags)
        print(f"\nState in {'Redis' if in_redis else 'memory'}", flush=True)
        sizes = str(locations), str(nodes)
        subprocess.run([driver, line.split()[-1], token, pid, *sizes, *redis], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("driver")
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--locations", type=int, default=10_000_000)
    parser.add_argument("--redis-locations", type=int, default=1_000_000, help="0 skips Redis")
    args = parser.parse_args()
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    measure(args.driver, args.locations, args.nodes, in_redis=False)
    if args.redis_locations:
        measure(args.driver, args.redis_locations, args.nodes, in_redis=True)


if __name__ == "__main__":
    main()
