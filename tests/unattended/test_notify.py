"""Each thing is told once, however often scrontab starts the run again."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from kit import campaign as kit

pytestmark = pytest.mark.slow


def events(campaign):
    return [message["event"] for message in campaign.told()]


def test_a_stop_a_finish_and_a_refusal_are_each_told_once(make):
    campaign = make({"a": 2, "b": 2})
    source = campaign.folder / "in/b.h5"
    good = source.read_bytes()
    source.write_bytes(good[:3000])
    for _ in range(2):
        campaign.run(status=1)
    [stop] = campaign.told()
    assert stop["event"] == "stopped" and "1 file failed (input: " in stop["text"]
    assert stop["status"]["files"]["failed"] == 1
    source.write_bytes(good)
    for _ in range(2):
        campaign.run()
    kit.edit(campaign.folder, spine={"args": ["-n", "1"]})
    for _ in range(2):
        campaign.run(status=2)
    kit.edit(campaign.folder, brake_afterr=3)
    campaign.run("-n", status=2)
    assert events(campaign) == ["stopped", "finished", "refused"]
    for _ in range(2):
        campaign.run(status=2)
    assert events(campaign)[3:] == ["refused"] and "brake_afterr" in campaign.told()[3]["text"]


def test_a_retired_node_is_told_once(make):
    campaign = make({"a": 2})
    campaign.fault("a", "raise RuntimeError('CUDA error: uncorrectable ECC error encountered')")
    for _ in range(2):
        campaign.run(status=1)
    assert events(campaign) == ["retired", "stopped"]
    [retired] = campaign.status()["retired"]
    assert retired["gpu"] is None and retired["node"] in campaign.told()[0]["text"]


@pytest.mark.parametrize(
    ("notifier", "complaint"),
    [
        ("sh -c 'sleep 600 & sleep 600'", "did not end within 1 s"),
        ("sh -c 'echo no mail today; exit 1'", "status 1. no mail today"),
        ("./absent.sh", "No such file"),
    ],
)
def test_a_notifier_that_fails_harms_nothing_and_is_tried_again(make, notifier, complaint):
    campaign = make({"a": 1})
    shutil.copy(campaign.folder / "config.yaml", campaign.folder / "sound.yaml")
    kit.edit(campaign.folder, notify={"command": notifier, "timeout_seconds": 1})
    assert complaint in campaign.run()
    shutil.copy(campaign.folder / "sound.yaml", campaign.folder / "config.yaml")
    campaign.run()
    assert events(campaign) == ["finished"]


def test_the_manual_s_recipes_pass_the_text_on(tmp_path):
    page = (Path(__file__).parents[2] / "docs/unattended.md").read_text()
    by_mail, to_a_chat = re.findall(r"(?s)```sh\n(#!.*?)```", page)
    text, received = 'it\'s "$HOME" `done`', []

    class Chat(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    (tmp_path / "mail").write_text("#!/bin/sh\ncat >mailed\n")
    (tmp_path / "mail").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with HTTPServer(("127.0.0.1", 0), Chat) as chat:
        (tmp_path / "webhook").write_text(f"http://127.0.0.1:{chat.server_port}/\n")
        threading.Thread(target=chat.handle_request, daemon=True).start()
        for recipe in (by_mail, to_a_chat):
            message = json.dumps({"event": "finished", "text": text}).encode()
            subprocess.run(["sh", "-c", recipe], input=message, cwd=tmp_path, env=env, check=True)
    assert (tmp_path / "mailed").read_text() == f"{text}\n" and received == [{"text": text}]


def test_a_redo_s_finish_and_an_unreadable_config_are_told(make):
    campaign = make({"a": 1})
    campaign.run()
    config = campaign.folder / "c.yaml"
    config.write_text(config.read_text().replace("crash_on: null", "crash_on: 9"))
    campaign.run("--config", "on_change=redo")
    campaign.run("--config", "only=mistyped", status=2)
    with (campaign.folder / "config.yaml").open("a") as text:
        text.write("exclude: [a\n")
    campaign.run(status=2)
    assert events(campaign) == ["finished", "finished", "refused"]
