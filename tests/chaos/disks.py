"""A lab host's own ext4 image, which can lose power, stand still, or go back in time."""

import fcntl
import os
import struct
from contextlib import contextmanager
from pathlib import Path

from tests.support.process import Process

SIZE = "4g"
_FREEZE, _THAW, _SHUT_DOWN = 0xC0045877, 0xC0045878, 0x8004587D
_WITHOUT_FLUSHING = struct.pack("I", 2)


class Disk:
    def __init__(self, lab, name):
        self._folder, self._cgroup = lab.folder / "hosts" / name, lab.folder / f"cgroup/host-{name}"
        self._image, self._saved = self._folder / "disk.img", self._folder / "saved.img"

    @contextmanager
    def _mounted(self):
        supervisor = (self._cgroup / "supervisor/cgroup.procs").read_text().split()[0]
        descriptor = os.open(f"/proc/{supervisor}/root{self._folder}/disk", os.O_RDONLY)
        try:
            # On any other file system, what follows would stop this machine.
            device = os.fstat(descriptor).st_dev
            backing = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/loop/backing_file").read_text()
            if backing.strip() != str(self._image):
                raise RuntimeError(f"{self._folder}/disk is on {backing}, and not on the host's image")
            yield descriptor
        finally:
            os.close(descriptor)

    def cut_power(self):
        """No process runs again, and whatever was not synced never reaches the image. The host must then be crashed."""
        with self._mounted() as descriptor:
            (self._cgroup / "cgroup.freeze").write_text("1")
            fcntl.ioctl(descriptor, _SHUT_DOWN, _WITHOUT_FLUSHING)

    @contextmanager
    def stalled(self):
        """Every write waits until the block ends."""
        with self._mounted() as descriptor:
            fcntl.ioctl(descriptor, _FREEZE)
            try:
                yield
            finally:
                fcntl.ioctl(descriptor, _THAW)

    def save(self):
        with self.stalled():
            Process(["cp", "--sparse=always", self._image, self._saved]).wait()

    def roll_back(self):
        """While the host is off."""
        self._saved.replace(self._image)
