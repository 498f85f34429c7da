"""With the package installed, `pytest` runs spineboard's contract on its stage."""

from spineboard.testing import StageContract

# It plays a Python whose next version takes a comma at the end of an object.
PYTHON = """#!/bin/sh
if [ -e "$(dirname "$0")/mended" ]; then sed 's/,}/}/'; else cat; fi | python3 "$@"
"""


class TestJsonLines(StageContract):
    stage = "tidy"

    def prepare(self, folder, events, bad):
        lines = [f'{{"event": {at}{"," if at == bad else ""}}}\n' for at in range(events)]
        (folder / "a.jsonl").write_text("".join(lines))
        (folder / "python").write_text(PYTHON)
        (folder / "python").chmod(0o755)
        block = {"type": "jsonl", "inputs": {"events": "source"}, "output": "{name}.tidy"}
        return {"inputs": "*.jsonl", "stages": {"tidy": block | {"python": str(folder / "python")}}}

    def mend(self, folder):
        (folder / "mended").touch()

    def read(self, product):
        return product.read_text().splitlines()
