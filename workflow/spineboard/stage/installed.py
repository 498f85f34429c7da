"""Find the source of a Python package that pip has installed, in any environment."""

import json
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path
from urllib.parse import unquote, urlparse


def own_packages(prefix: Path, name: str, script: Path | None) -> Iterator[Path]:
    """Yield a package's folder if it is the tool itself, and not a library that the tool uses.

    That is so if it came with `script`, or was installed from a folder or a repository.
    """
    # An upgrade of spineboard must make nothing stale.
    if name == "spineboard":
        return
    for site in sorted(prefix.glob("lib/python3*/*-packages")):
        for package in distributions(name=name, path=[str(site)]):
            try:
                origin = json.loads(package.read_text("direct_url.json") or "{}")
            except ValueError:
                continue
            has_script = script and f"/bin/{script.name}," in (package.read_text("RECORD") or "")
            homes = [site]
            if origin.get("dir_info", {}).get("editable"):
                checkout = Path(unquote(urlparse(origin["url"]).path))
                homes = [checkout / "src", checkout / "python", checkout]
            if has_script or "dir_info" in origin or "vcs_info" in origin:
                yield from [home / name for home in homes if (home / name).is_dir()][:1]
