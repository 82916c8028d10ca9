"""The guest's NFS server, and clients of it that share nothing, as if on separate hosts."""

import itertools
import subprocess
from pathlib import Path

from soft_roce import start_soft_roce

DISK = Path("/srv/disk")
TCP, RDMA = "vers=4.1", "vers=4.1,proto=rdma,port=20049"


def run(script):
    subprocess.run(["sh", "-ec", script], check=True)


class Server:
    def __init__(self):
        self._clients = itertools.count(1)
        start_soft_roce()
        run(f"""
            modprobe -a nvme ext4 crc32c_generic nfsd nfsv4 rpcrdma
            until [ -e /dev/nvme0n1 ]; do sleep 0.1; done
            mkfs.ext4 -q /dev/nvme0n1
            mkdir -p {DISK} /var/lib/nfs/v4recovery /run/rpcbind
            mount /dev/nvme0n1 {DISK}
            mkdir {DISK}/squashed
            mount -t tmpfs none {DISK}/squashed
            mount -t nfsd nfsd /proc/fs/nfsd
            touch /var/lib/nfs/etab /var/lib/nfs/rmtab
            exportfs -i -o rw,insecure,no_subtree_check,no_root_squash,fsid=0 '*:{DISK}'
            exportfs -i -o rw,insecure,no_subtree_check,root_squash,fsid=1 '*:{DISK}/squashed'
            grep -q ^_rpc: /etc/passwd || echo _rpc:x:990:65534::/:/bin/false >>/etc/passwd
            rpcbind
            rpc.mountd
        """)
        self.start()

    def start(self):
        run("rpc.nfsd --grace-time 10 --lease-time 10 --rdma=20049 8")
        assert "rdma 20049" in Path("/proc/fs/nfsd/portlist").read_text()

    def stop(self):
        run("rpc.nfsd 0")

    def mount(self, point, options=TCP, export="/"):
        """Each mount has its own address and identity, or the kernel would merge them."""
        number = next(self._clients)
        Path("/sys/module/nfs/parameters/nfs4_unique_id").write_text(f"client-{number}")
        point.mkdir(exist_ok=True)
        run(f"""
            ip address add 10.0.0.{number}/24 dev d0
            mount -t nfs -o hard,nosharecache,timeo=20,{options} 10.0.0.{number}:{export} {point}
        """)
        return f"10.0.0.{number}"


def requests(point):
    """How many of each operation a mount has sent."""
    text = Path("/proc/self/mountstats").read_text().split(f" mounted on {point} ")[1]
    lines = text.split("per-op statistics\n")[1].split("\n\n")[0].splitlines()
    return {line.split(":")[0].strip(): int(line.split()[1]) for line in lines}
