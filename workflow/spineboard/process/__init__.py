"""Start a tool in its environment, follow it, and end it. It knows no stage and no tool.

`runtime` builds the command line, `follow.Process` starts and watches it, and `log` keeps what it
prints. The watch is either part of an `attempt` on a file, or a `run` that stands alone.
"""
