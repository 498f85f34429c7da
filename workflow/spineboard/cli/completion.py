"""Print the script that makes Tab complete commands, flags and files' names.

eval "$(spineboard completion bash)"     in ~/.bashrc; zsh alike
spineboard completion fish | source
"""

import argparse

from argcomplete.shell_integration import shellcode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


def run(args: argparse.Namespace) -> int:
    print(shellcode(["spineboard"], shell=args.shell))
    return 0
