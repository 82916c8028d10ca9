"""An Ethernet switch that can lose, delay and damage frames. See `network.Network`.

It stands in for netem, which many kernels lack. Frames keep their offload headers, so they are as
large as TCP made them, and no kernel checks their checksums.
"""

import contextlib
import heapq
import itertools
import random
import select
import socket
import threading
import time
from dataclasses import dataclass

SOL_PACKET, PACKET_VNET_HDR, ETH_P_ALL = 263, 15, 3
DESTINATION = slice(10, 16)  # After the offload header.
LARGE = 20_000  # A frame of this size is a block's payload.


def mac_of(port):
    return bytes([2, 0, 0, 0, 0, port])


@dataclass
class Fault:
    """What happens to the frames from one port to another."""

    loss: float = 0
    delay_s: float = 0
    damage: float = 0  # Of the large ones.
    after_bytes: int = 0  # These pass first.
    frames: int = 0  # How many it has met since.


class Switch:
    def __init__(self):
        self.faults, self.sought, self.sightings = {}, None, 0
        self._ports, self._random = {}, random.Random(1)
        self._poll, self._queue, self._order = select.epoll(), [], itertools.count()
        threading.Thread(target=self._run, daemon=True).start()

    def plug(self, port, device):
        plug = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        plug.setsockopt(SOL_PACKET, PACKET_VNET_HDR, 1)
        plug.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        plug.bind((device, ETH_P_ALL))
        self._ports = self._ports | {port: plug}
        self._poll.register(plug, select.EPOLLIN)

    def _run(self):
        while True:
            with contextlib.suppress(OSError):  # A machine has gone, or a frame found no room.
                self._step()

    def _step(self):
        wait_s = max(self._queue[0][0] - time.monotonic(), 0) if self._queue else None
        ready = dict(self._poll.poll(wait_s))
        for port, plug in self._ports.items():
            if plug.fileno() in ready:
                self._forward(port, plug.recv(70_000))
        while self._queue and self._queue[0][0] <= time.monotonic():
            _, _, port, frame = heapq.heappop(self._queue)
            self._ports[port].send(frame)

    def _forward(self, source, frame):
        self.sightings += self.sought is not None and self.sought in frame
        for port in self._ports:
            if port != source and frame[DESTINATION] in (mac_of(port), b"\xff" * 6):
                self._send(port, frame, self.faults.get((source, port)))

    def _send(self, port, frame, fault):
        if fault is not None and fault.after_bytes > 0:
            fault.after_bytes -= len(frame)
        elif fault is not None:
            fault.frames += 1
            if self._random.random() < fault.loss:
                return
            if len(frame) > LARGE and self._random.random() < fault.damage:
                frame = bytearray(frame)
                frame[LARGE // 2] ^= 1
            if fault.delay_s > 0:
                due = time.monotonic() + fault.delay_s
                heapq.heappush(self._queue, (due, next(self._order), port, frame))
                return
        self._ports[port].send(frame)
