"""Delay every frame between the operator and the lab's hosts, so that TCP's handshake and slow start pay it too.

The operator's address moves from the lab's bridge to one tap device. A second is plugged into the bridge, and threads
carry frames between the two. Traffic among the hosts is not delayed. Unlike netem, this needs no kernel module.
"""

import fcntl
import os
import queue
import struct
import subprocess
import threading
import time
from contextlib import contextmanager

TUNSETIFF, TAP_WITHOUT_HEADER = 0x400454CA, 0x1002
ADDRESS, MAC, SPARE_MAC = "10.77.0.254/24", "02:77:00:00:00:fe", "02:77:00:00:01:fe"


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def tap(name):
    descriptor = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(descriptor, TUNSETIFF, struct.pack("16sH22x", name.encode(), TAP_WITHOUT_HEADER))
    return descriptor


class SlowLink:
    """Make it inside the lab's network. It lasts as long as the process."""

    def __init__(self):
        self._one_way = 0
        near, far = tap("near"), tap("far")
        ip(f"link set near address {MAC} up", "link set far up")
        for source, target in ((near, far), (far, near)):
            frames = queue.SimpleQueue()
            threading.Thread(target=self._take, args=(source, frames), daemon=True).start()
            threading.Thread(target=self._give, args=(target, frames), daemon=True).start()

    def _take(self, source, frames):
        while frame := os.read(source, 2048):
            frames.put((time.monotonic() + self._one_way, frame))

    def _give(self, target, frames):
        for due, frame in iter(frames.get, None):
            if (early := due - time.monotonic()) > 0:
                time.sleep(early)
            os.write(target, frame)

    @contextmanager
    def adding(self, round_trip):
        self._one_way = round_trip / 2
        ip(f"address delete {ADDRESS} dev br0", f"link set br0 address {SPARE_MAC} arp off")
        ip("link set far master br0", f"address add {ADDRESS} dev near")
        try:
            yield
        finally:
            ip(f"address delete {ADDRESS} dev near", "link set far nomaster")
            ip(f"link set br0 address {MAC} arp on", f"address add {ADDRESS} dev br0")
