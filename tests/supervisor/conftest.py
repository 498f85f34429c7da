import pytest
from filelock import FileLock

from kit.spine import clean_run, make_input, write_config


@pytest.fixture(scope="session")
def clean(tmp_path_factory):
    """Bare SPINE's output for a pattern of events, made once for all workers."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if base.name.startswith("popen-") else base

    def made(pattern):
        folder = shared / f"clean-{pattern}"
        folder.mkdir(exist_ok=True)
        with FileLock(folder / "lock"):
            if not (folder / "done").exists():
                source = make_input(folder / "in.h5", pattern)
                clean_run(write_config(folder / "spine.yaml"), source, folder / "out.h5")
                (folder / "done").touch()
        return folder / "out.h5"

    return made
