"""A secret is withheld by whatever means the set-up defines it."""

import shlex
import threading
from contextlib import closing

import pytest

from spineboard import config
from spineboard.process import handover, runtime
from spineboard.process.attempt import Attempt, Ending
from spineboard.process.follow import Process
from spineboard.process.run import run_tool
from spineboard.process.runtime import ToolCommand

# Each makes a secret of the word in the file `pw`.
FORMS = {
    "sourced": "source secrets.sh",
    "default": "export DB_PASSWORD=${DB_PASSWORD:-made-up-s3cret}",
    "folder": "D=$PWD; export DB_PASSWORD=$(cat $D/pw)",
    "read": "read -r DB_PASSWORD <pw; export DB_PASSWORD",
    "beside": 'export DB_PASSWORD=$(cat "$(dirname "${BASH_SOURCE[0]}")/pw")',
    "unexported": "read -r db_password <pw",
    "token file": "D=$PWD; export BEARER_TOKEN_FILE=$D/pw",
    "no_effect": "read -r DB_LOGIN <pw; DB_HOST=minkowski",
    "strict": "set -euaf; IFS=:; source secrets.sh",
    "own trap": "trap 'echo bye' EXIT; source secrets.sh",
}
SAYS = 'echo "no row in db://me:$(<pw)@minkowski"'
SAID = "no row in db://me:(withheld)@minkowski\n"


def tool(folder, setup="", **settings):
    (folder / "pw").write_text("made-up-s3cret\n")
    (folder / "secrets.sh").write_text("export DB_PASSWORD=made-up-s3cret\n")
    (folder / "setup.sh").write_text(setup)
    no_effect = ["DB_[HL]*", "notes (old/*"]
    return config.Spine(config="c", setup="setup.sh", no_effect=no_effect, **settings)


def follow(process, settings, folder, number=1, on_line=lambda _: None):
    """Return what an attempt's log holds. Its copy must hold the same."""
    clock = {"stall_seconds": None, "checkpoint_seconds": 1, "startup_seconds": 60}
    copy = folder / f"copy-{number}"
    others = {"stop": threading.Event(), "on_step": print, "log_copy": copy}
    attempt = Attempt(number, folder, **clock, **others, tool=settings, base=folder)
    ending = process.follow(attempt, on_line)
    text = attempt.log.read_text()
    attempt.close_log()
    assert attempt.log.read_text() == copy.read_text() == text
    return text, ending.status


def printed(settings, folder, script=SAYS):
    """Return the output and status of a script, which are the same in an attempt and outside."""
    words = ["bash", "-c", script]
    with closing(
        Process(runtime.wrap(settings, ToolCommand(words, takes_orders=True), folder))
    ) as process:
        result = follow(process, settings, folder)
    ran = run_tool(settings, ToolCommand(words), folder, 60)
    assert ran.status == result[1] and "s3cret" not in ran.text
    assert ran.text.count("(withheld)") == result[0].count("(withheld)")
    return result


@pytest.mark.parametrize("form", FORMS)
def test_a_secret_of_the_set_up_is_withheld(tmp_path, form):
    assert printed(tool(tmp_path, FORMS[form]), tmp_path) == (SAID, 0)


def test_so_is_one_of_the_prelude_in_a_runtime_that_passes_no_variables(tmp_path):
    program = tmp_path / "podman-hpc"
    program.write_text('#!/bin/sh\nwhile [ "$1" != bash ]; do shift; done\nexec env -i "$@"\n')
    program.chmod(0o755)
    container = {"runtime": "podman-hpc", "image": "image", "program": str(program)}
    settings = tool(tmp_path, container=container | {"prelude": ["source ./secrets.sh"]})
    assert printed(settings, tmp_path) == (SAID, 0)


@pytest.mark.parametrize(("end", "status"), [("true", 0), ("exit 3", 3), ("set -e; false", 1)])
def test_what_the_set_up_itself_printed_is_scrubbed_once_it_ends(tmp_path, end, status):
    settings = tool(tmp_path, f"set -x; read -r DB_PASSWORD <pw; : login $DB_PASSWORD; {end}")
    text, ended = printed(settings, tmp_path, "true")
    assert ": login (withheld)\n" in text and "s3cret" not in text and ended == status


def test_a_set_up_that_redirects_its_output_gets_no_value_in_that_file(tmp_path):
    setup = "exec >own.log 2>&1 3>&1 10>&1; BASH_XTRACEFD=1; source secrets.sh; set -x"
    settings = tool(tmp_path, setup)
    assert printed(settings, tmp_path, "echo ran") == ("", 0)
    text = (tmp_path / "own.log").read_text()
    assert text.endswith("ran\n") and "s3cret" not in text


def test_a_process_that_serves_several_attempts_has_its_secrets_withheld_in_each(tmp_path):
    settings = tool(tmp_path, FORMS["sourced"])
    words = shlex.split(f"bash -c 'while read -r _; do {SAYS}; done'")
    with closing(
        Process(runtime.wrap(settings, ToolCommand(words, takes_orders=True), tmp_path))
    ) as process:
        for number in 1, 2:
            process.send(b"")
            assert follow(process, settings, tmp_path, number, lambda _: Ending())[0] == SAID


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_the_values_are_taken_out_however_the_output_is_cut(size):
    stream = b"a\0b\0" + handover.START + b"A_TOKEN=x=\ny\0B_TOKEN=\0\0" + b"c\0d"
    reader = handover.MessageFilter()
    pieces = [reader.take(stream[at : at + size]) for at in range(0, len(stream), size)]
    assert b"".join(pieces) == b"a\0b\0c\0d"
    assert reader.variables == [("A_TOKEN", "x=\ny"), ("B_TOKEN", "")]
