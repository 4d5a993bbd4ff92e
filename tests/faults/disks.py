"""A folder whose disk can be made full."""

import os
import resource
import shutil
import subprocess
from contextlib import contextmanager, suppress

_ROOMY = "size=50%"


class Disk:
    """A tmpfs of its own where one may be mounted. Otherwise its writer gets a limit on the size of files."""

    def __init__(self, folder, stack):
        self.folder = folder
        folder.mkdir(parents=True)
        self.mounted = os.geteuid() == 0 and self._mount("-t", "tmpfs", "-o", _ROOMY, "tmpfs")
        if self.mounted:
            stack.callback(subprocess.run, ["umount", "--lazy", folder], check=True)

    @contextmanager
    def full(self, writer, spare_bytes):
        """With some bytes to spare, the disk fills in the middle of a write."""
        if self.mounted:
            while not self._mount("-o", f"remount,size={self._used() + spare_bytes}"):
                pass  # it grew meanwhile
        else:
            _limit_files(writer, spare_bytes // 1000)
        try:
            yield
        finally:
            if self.mounted:
                assert self._mount("-o", f"remount,{_ROOMY}")
            else:
                _limit_files(writer, resource.RLIM_INFINITY)

    def _used(self):
        return max(1, shutil.disk_usage(self.folder).used)  # a size of 0 would mean no limit

    def _mount(self, *arguments):
        return subprocess.run(["mount", *arguments, self.folder], capture_output=True).returncode == 0


def _limit_files(process, size):
    if process.poll() is None:
        with suppress(ProcessLookupError):
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
