"""A real file system that is small enough to fill, and stand-ins for NVIDIA's driver."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

# It has the two calls that are asked of the real one. The file that is named holds cuInit's error.
_LIBCUDA = """
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int cuInit(unsigned flags) {
    int error = 0;
    FILE *file = fopen(getenv("STAND_IN_CUDA_ERROR"), "r");
    if (file && fscanf(file, "%d", &error) != 1) sleep(600);
    return error;
}
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
"""


@contextlib.contextmanager
def small_disk(folder, options="size=32m"):
    """Yield the path of a tmpfs. It is mounted in a namespace of its own, and reached by /proc."""
    folder.mkdir()
    mount = f'mount -t tmpfs -o {options} none "$0" && echo mounted && read -r _'
    argv = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, folder]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this machine lets no user mount a tmpfs")
        yield Path(f"/proc/{holder.pid}/root{folder}")


class StandInDriver:
    """A `libcuda.so.1` with no GPU behind it. Processes that get `env` load it."""

    def __init__(self, folder):
        if not shutil.which("cc"):
            pytest.skip("the stand-in driver needs a C compiler")
        folder.mkdir()
        build = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", folder / "libcuda.so.1"]
        subprocess.run(build, input=_LIBCUDA, text=True, check=True)
        self.error = folder / "error"
        libraries = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
        self.env = {"LD_LIBRARY_PATH": libraries, "STAND_IN_CUDA_ERROR": str(self.error)}

    def fail(self, error):
        """From now on cuInit returns this number, or hangs if it is none."""
        self.error.write_text(str(error))
