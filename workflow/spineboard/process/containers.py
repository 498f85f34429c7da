"""The command line of each container runtime."""

import csv
import io
import os
import shlex
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from spineboard.config.tools import Container

# The programs that can serve a runtime, in order of preference.
_PROGRAMS = {"apptainer": ("apptainer", "singularity"), "conda": ("conda", "micromamba", "mamba")}
# Mounting one of these would hide the image's own.
_SYSTEM = {"/", "/bin", "/etc", "/lib", "/opt", "/usr", "/usr/bin", "/usr/lib", "/usr/local"}
_HOST_PYTHON = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV")


def program(container: Container) -> str:
    """Return the path of the runtime's program, or its bare name if it is not installed."""
    names = _PROGRAMS.get(container.runtime, (container.runtime,))
    if container.program:
        names = (container.program,)
    elif container.runtime == "conda":
        # `conda init` defines a shell function, and may leave the PATH alone.
        names += tuple(filter(None, map(os.environ.get, ("CONDA_EXE", "MAMBA_EXE"))))
    return next(filter(None, map(shutil.which, names)), names[0])


def image_path(container: Container, base: Path) -> Path | None:
    """Return the image as a file or folder, unless it is a name that the runtime looks up."""
    is_file = container.runtime == "apptainer" and "://" not in container.image
    is_prefix = container.runtime == "conda" and "/" in container.image
    return base / os.path.expanduser(container.image) if is_file or is_prefix else None


def own_mounts(container: Container, base: Path) -> list[tuple[Path, str]]:
    """Return each of the user's mounts as a folder of the host and `PLACE[:FLAGS]`."""
    mounts = []
    for text in container.mounts:
        folder, _, target = os.path.expandvars(text).partition(":")
        path = Path(os.path.normpath(base / os.path.expanduser(folder)))
        mounts.append((path, target or str(path)))
    return mounts


def activation(container: Container, base: Path) -> list[str]:
    """Return the shell lines that enter a conda environment.

    `conda run` would stand between the supervisor and the tool, and hide the tool's signal.
    """
    if container.runtime != "conda":
        return []
    manager, prefix = program(container), image_path(container, base)
    if "mamba" in Path(manager).name:
        words = ["shell", "activate", "--shell", "bash", "--prefix" if prefix else "--name"]
    else:
        words = ["shell.posix", "activate"]
    command = shlex.join([manager, *words, str(prefix or container.image)])
    return [f"activation=$({command} </dev/null) || exit 127", 'eval "$activation" </dev/null']


def _outermost(folders: Iterable[Path]) -> list[Path]:
    """Return the fewest folders that show all of these, and what their links point to."""
    paths = {form(folder) for folder in folders for form in (os.path.abspath, os.path.realpath)}
    existing = {Path(path) for path in paths - _SYSTEM if os.path.exists(path)}
    return sorted(path for path in existing if existing.isdisjoint(path.parents))


def _binds(flag: str, container: Container, base: Path, folders: Iterable[Path]) -> list[str]:
    own = own_mounts(container, base)
    taken = {target.partition(":")[0] for _, target in own}
    words = [f"{flag}={folder}:{target}" for folder, target in own]
    for folder in (name for name in map(str, _outermost(folders)) if name not in taken):
        if set(folder).isdisjoint(':,"\\'):
            words.append(f"{flag}={folder}:{folder}")
        else:
            # Only this form, a line of CSV, can hold the short form's separators.
            line = io.StringIO()
            csv.writer(line).writerow(["type=bind", f"source={folder}", f"destination={folder}"])
            words.append("--mount=" + line.getvalue().removesuffix("\r\n"))
    return words


def _without_host_python() -> list[str]:
    """Return a prefix that hides the environment in which spineboard itself is installed."""
    own = Path(sys.prefix)
    is_environment = sys.prefix != sys.base_prefix or (own / "conda-meta").is_dir()
    path = [
        folder for folder in os.get_exec_path() if not is_environment or Path(folder) != own / "bin"
    ]
    unset = [word for name in _HOST_PYTHON for word in ("-u", name)]
    return ["env", *unset, f"PATH={os.pathsep.join(path)}"]


def launcher(container: Container, base: Path, folders: Iterable[Path], gpu: bool) -> list[str]:
    """Return the words that go before a command, to run it in the container with these folders."""
    options, image = container.options, str(image_path(container, base) or container.image)
    match container.runtime:
        case "none":
            return []
        case "conda":
            return _without_host_python()
        case "shifter":
            # The site's file systems are always there, and a mount needs a place in the image.
            has_modules = any(option.startswith(("--module", "-m")) for option in options)
            words = [f"--image={image}"]
            if gpu and not has_modules:
                words.append("--module=gpu")
            words += [*_binds("--volume", container, base, []), *options, "--"]
        case "podman-hpc":
            # podman would keep a copy of the output, from before its secrets are taken out.
            words = ["run", "--rm", "--interactive", "--log-driver=none"]
            if gpu:
                words.append("--gpu")
            words += [*_binds("--volume", container, base, folders), *options, image]
        case "apptainer":
            words = ["exec", "--nv"] if gpu else ["exec"]
            words += [*_binds("--bind", container, base, folders), *options, image]
    return [*_without_host_python(), program(container), *words]
