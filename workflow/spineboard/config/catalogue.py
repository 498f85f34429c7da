"""The block that fills the catalogue metadata."""

from spineboard.config.blocks import Block


class Catalogue(Block):
    """What only the operator knows about the outputs."""

    namespace: str | None = None
