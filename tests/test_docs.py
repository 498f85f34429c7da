"""The manual names all that a user can type or parse, and its links lead somewhere."""

import dataclasses
import re
import runpy
import subprocess
import sys
import typing
from pathlib import Path

import pytest
from pydantic import BaseModel

from spineboard import cli, status
from spineboard.config import Config
from spineboard.config.stages import FILE_FIELDS
from spineboard.diagnosis import Diagnosis
from spineboard.quarantine.rows import Crash, Event, columns
from spineboard.status import file_detail, gather
from spineboard.status.campaign_state import JobRow
from spineboard.status.cost import Cost
from spineboard.status.forecast import Forecast, StageForecast

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text(encoding="utf-8"))


def missing(names, *pages):
    """Return the names that are in no code span of the reference, or of the other pages."""
    text = "".join(prose(ROOT / "docs" / page) for page in ("reference.md", *pages))
    code = "\n".join(re.findall(r"`([^`]+)`", text))
    names = set(names)
    assert names
    return {n for n in names if not re.search(rf"(?<![\w-]){re.escape(n)}(?![\w-])", code)}


def keys(kind):
    """Yield the keys of a block of the config, and of every block inside it."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            yield name
            yield from keys(field.annotation)
    for inner in typing.get_args(kind):
        yield from keys(inner)


def test_every_config_key_is_in_the_reference():
    assert {"inputs", "hadd", "prelude", "blame"} < set(keys(Config))
    assert missing(keys(Config), "containers.md", "recovery.md", "stages.md") == set()
    assert missing(f"{{{field}}}" for field in FILE_FIELDS) == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_tables_of_keys_are_the_schema_s(page):
    with_tables = runpy.run_path(str(ROOT / "scripts/doc_tables.py"))["with_tables"]
    assert page.read_text() == with_tables(page.read_text()), "run scripts/update-docs"


def usage(capsys, *words):
    with pytest.raises(SystemExit):
        cli.main([*words, "--help"])
    return capsys.readouterr().out


def test_every_command_and_flag_is_in_the_reference(capsys):
    actions = re.findall(r"(?m)^    (\w+) ", usage(capsys, "quarantine"))
    assert "retry" in actions
    commands = [*cli.COMMANDS, *(f"quarantine {action}" for action in actions)]
    assert missing(commands) == set()
    # The flags of `job` are not for users.
    helps = "".join(usage(capsys, *command.split()) for command in commands if command != "job")
    assert missing(set(re.findall(r"(?<![\w-])--[a-z][\w-]+", helps)) - {"--help"}) == set()


def test_every_rule_is_in_the_reference():
    text = "".join(path.read_text() for path in (ROOT / "Snakefile", *ROOT.glob("rules/*.smk")))
    assert missing(re.findall(r"(?m)^ *rule (\w+):", text)) == set()


def test_every_json_field_is_in_the_manual():
    parts = (status.Status, status.Cause, gather.StageProgress, gather.Running, Cost, JobRow)
    parts += (Forecast, StageForecast)
    parts += (file_detail.FileDetail, file_detail.StageDetail, file_detail.AttemptRow)
    assert missing(name for part in parts for name in part.__annotations__) == set()
    assert missing(field.name for field in dataclasses.fields(Diagnosis)) == set()
    assert missing(columns(Event) + columns(Crash), "experts.md") == set()


def test_the_architecture_page_is_short_and_every_path_in_it_exists():
    page = ROOT / "docs/architecture.md"
    assert len(page.read_text().split()) < 1500
    paths = re.findall(r"`([\w/-]+(?:\.py|/))`", prose(page))
    tops = (ROOT, ROOT / "workflow/spineboard")
    assert paths and [p for p in paths if not any((top / p).exists() for top in tops)] == []


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_relative_link_is_broken(page):
    broken = []
    for link in re.findall(r"\]\((?![a-z]+:)([^) ]+)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


@pytest.mark.slow
def test_every_benchmark_still_loads():
    """They run seldom, so a rename could break the method behind a figure unseen."""
    subprocess.run(
        [sys.executable, "-c", "import run; [__import__(name) for name in run.NAMES]"],
        cwd=ROOT / "benchmarks",
        check=True,
    )
