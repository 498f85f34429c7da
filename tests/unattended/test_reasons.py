"""A stop is grouped by its stored parts, and one stored as a whole message is grouped alike."""

from types import SimpleNamespace

import pytest

from spineboard.core.errors import FileError, InputError, Interrupted, LossLimit
from spineboard.state.stage_status import State
from spineboard.status.causes import Causes, reason

PATHS = SimpleNamespace(stage="infer", name="a", source="/in/a", output="/out/a", state="/state/a")
CRASH = {"kind": "native_crash", "headline": "in stride", "signature": "s1"}
GOES_ON = "The same command continues."
ERRORS = {
    "time": Interrupted("the time limit is near.", file="a", detail=GOES_ON, code="time_limit"),
    "paused": Interrupted("the campaign is paused.", file="a", detail=GOES_ON, code="paused"),
    "asked to stop": Interrupted("asked to stop by SIGUSR1.", file="a", detail=GOES_ON),
    "input": InputError("/in/a is missing.", remedy="Check the path."),
    "crash": FileError("`join` failed.", file="a", detail=GOES_ON),
    "loss limit": LossLimit(
        "2 of its 6 events always crash.", file="a", evidence="see the log", failure=CRASH
    ),
}


def reason_of(stopped):
    summary = {"stopped": stopped, "adopted": False}
    return reason(SimpleNamespace(paths=PATHS, summary=summary))


@pytest.mark.parametrize("cause", ERRORS)
def test_the_wording_of_the_message_does_not_matter(cause):
    stopped = ERRORS[cause].stopped
    assert reason_of(stopped).cause == cause
    assert reason_of(stopped | {"message": "Reworded."}) == reason_of(stopped)


@pytest.mark.parametrize("cause", ERRORS)
def test_a_stop_of_an_older_release_has_the_same_reason(cause):
    stopped = ERRORS[cause].stopped
    old = {
        key: value
        for key, value in stopped.items()
        if key not in ("code", "cause", "remedy", "key")
    }
    assert reason_of(old) == reason_of(stopped)


@pytest.mark.parametrize(
    ("names", "rest"), [("a", ""), ("abc", ", and do likewise for the other files")]
)
def test_outputs_that_were_not_adopted_get_the_remedy_of_the_first(names, rest):
    causes = Causes(SimpleNamespace(of=lambda *_: None))
    for name in names:
        own = {"name": f"run/{name}", "output": f"/out/{name}", "reused": None}
        paths = SimpleNamespace(**vars(PATHS) | own)
        error = FileError(f"{paths.output} is short.", file=paths.name, code="not_adopted")
        summary = {"stopped": error.stopped, "adopted": True}
        causes.add(None, SimpleNamespace(paths=paths, summary=summary, state=State.FAILED))
    [group] = causes.groups()
    assert (group["count"], group["next"]) == (len(names), f"move or delete /out/a{rest}")
