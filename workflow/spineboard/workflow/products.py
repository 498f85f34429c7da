"""Keep Snakemake from deleting a product.

It removes a job's outputs before the job starts and after it fails, in case they are partial.
A product is never partial, and it may have been published a moment earlier: by this job just
before a time limit, or by a job of an earlier controller. No flag of Snakemake's covers both.
"""

from typing import Any

from snakemake.io import _IOFile, flag, is_flagged

_FLAG = "spineboard_product"
_remove = _IOFile.remove


async def _remove_unless_product(self: Any, *args: Any, **kwargs: Any) -> None:
    if not is_flagged(self, _FLAG):
        await _remove(self, *args, **kwargs)


def protect(pattern: str) -> str:
    """Mark a rule's output as a product. The outputs of other rules are treated as ever."""
    _IOFile.remove = _remove_unless_product
    flagged: str = flag(pattern, _FLAG)
    return flagged
