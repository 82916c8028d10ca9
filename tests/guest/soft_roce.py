"""The guest's RDMA device, which the kernel emulates over a link that leads nowhere else."""

import functools
import subprocess
from pathlib import Path

DEVICE = "rxe0:1"


@functools.cache
def start_soft_roce():
    script = """
        modprobe -a crc32_generic dummy rdma_rxe ib_uverbs
        ip link add d0 type dummy
        ip address add 10.0.0.254/24 dev d0
        ip link set d0 up
        rdma link add rxe0 type rxe netdev d0
    """
    subprocess.run(["sh", "-ec", script], check=True)


def packets():
    return int(Path("/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts").read_text())
