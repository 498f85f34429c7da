"""A stand-in for shifter, podman-hpc and apptainer. It makes no container.

It keeps the habits that matter: podman passes no variables and, without --interactive, no input.
It writes its arguments beside the name that it was called by.
"""

import json
import os
import sys
from pathlib import Path

called, words = Path(sys.argv[1]), sys.argv[2:]
start = words.index("bash")
called.with_suffix(".json").write_text(json.dumps(words[:start]))
environment = dict(os.environ)
if called.name == "podman-hpc":
    environment = {"PATH": "/usr/bin:/bin"}
    if "--interactive" not in words[:start]:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.chdir("/")
os.execvpe("bash", words[start:], environment)
