"""Run the working folder's `tool.py`. All tests share this path, and so one warm server."""

import runpy

runpy.run_path("tool.py", run_name="__main__")
