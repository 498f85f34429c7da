"""Save and restore every generator that SPINE may draw from."""

from __future__ import annotations

import random
import sys

import numpy as np


class RandomState:
    """The state of Python's, NumPy's and torch's generators, when this was made."""

    def __init__(self) -> None:
        self._python, self._numpy = random.getstate(), np.random.get_state()
        self._torch = self._device = None
        if torch := sys.modules.get("torch"):
            self._torch = torch.get_rng_state()
            if torch.cuda.is_initialized():
                self._device = torch.cuda.get_rng_state()

    def restore(self) -> None:
        """Put the generators back."""
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        if self._torch is not None:
            sys.modules["torch"].set_rng_state(self._torch)
        if self._device is not None:
            sys.modules["torch"].cuda.set_rng_state(self._device)
