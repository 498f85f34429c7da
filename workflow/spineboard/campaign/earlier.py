"""Find files that were run under names which today's `inputs` do not give.

Their inputs may have been archived, or `inputs` may now name them from another folder.
"""

import contextlib
import os
from collections.abc import Collection, Iterator

from spineboard.campaign import inputs
from spineboard.campaign.bare_state import recorded
from spineboard.campaign.inputs import File
from spineboard.core.errors import FileError, SetupError
from spineboard.formats import catalogue
from spineboard.store import summary
from spineboard.supervisor import product


def in_state(root: str, known: Collection[str], folder: str, nested: bool) -> Iterator[File]:
    """Yield each file with a state folder under `root` but for the `known` ones, with its input.

    The folder of `a/b` lies in that of `a`. Known folders are opened only if `nested`.
    """
    parents = [root]
    while parents:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            for child in os.scandir(parents.pop()):
                if not child.is_dir(follow_symlinks=False):
                    continue
                is_known = child.path in known
                if nested or not is_known:
                    parents.append(child.path)
                if not is_known and (made := recorded(child.path)):
                    # Release 1.0.0 did not record where the state lay in the campaign.
                    source = os.path.join(folder, summary.within(made["source"], made["base"]))
                    yield File(made["name"], source)


def in_products(
    top: str, ending: str, known: Collection[str], folder: str, purged: bool, converts: bool
) -> Iterator[File]:
    """Yield each file with a product under `top` but for the `known` ones, if it was made here."""
    with contextlib.suppress(SetupError):
        for path in inputs.walk(top.rstrip("/"), (ending.lower(),)):
            # Campaigns may share a folder of products, and a sidecar is cheaper to open.
            if path not in known and (purged or catalogue.ours(path)):
                yield from filter(None, [made_here(path, folder, converts)])


def made_here(path: str, folder: str, converts: bool = True) -> File | None:
    """Return the file whose product this is, if its record says that this campaign made it.

    Only a campaign that `converts` starts from the flow file.
    """
    with contextlib.suppress(FileError):
        if (found := product.read(path)) and (made := found.get("summary")):
            first, base = (converts and found["upstream"]) or made, made["base"]
            inside = os.path.join(folder, summary.within(made["output"], base))
            if base == folder or (
                inside == path and not os.path.isabs(summary.within(made["output"], base))
            ):
                return File(
                    made["name"], os.path.join(folder, summary.within(first["source"], base))
                )
    return None
