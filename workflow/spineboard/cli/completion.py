"""Print the script that makes Tab complete commands, flags and files' names.

eval "$(spineboard completion bash)"     in ~/.bashrc; zsh alike
spineboard completion fish | source
"""

import argparse

from argcomplete.shell_integration import shellcode

from spineboard.cli._arguments import argument


@argument("shell", choices=("bash", "zsh", "fish"))
def run(args: argparse.Namespace) -> int:
    print(shellcode(["spineboard"], shell=args.shell))
    return 0
