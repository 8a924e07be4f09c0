"""The triage example, driven by the real mosquitto_pub and watched by the real mosquitto_sub."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from mqttflow import Engine
from tests.support.programs import require
from tests.support.server import PATIENCE_SECONDS, Server

APP = Path(__file__).with_name("triage_app.py")
STEPS = ["load_ticket", "draft", "resolve"]


def publish(server, topic, payload):
    """Whether it was acknowledged."""
    command = [require("mosquitto_pub"), "-h", "127.0.0.1", "-p", str(server.port), "-q", "1"]
    command += ["-t", f"workflows/{topic}", "-m", json.dumps(payload)]
    return subprocess.run(command, capture_output=True, timeout=PATIENCE_SECONDS).returncode == 0


def watch(server, topic, status):
    command = [require("mosquitto_sub"), "-h", "127.0.0.1", "-p", str(server.port), "-W", str(PATIENCE_SECONDS)]
    with subprocess.Popen([*command, "-t", f"workflows/{topic}"], stdout=subprocess.PIPE) as subscriber:
        try:
            events = (event for event in map(json.loads, subscriber.stdout) if event["status"] == status)
            return next(events, None) or pytest.fail(f"{topic} never became {status}")
        finally:
            subscriber.kill()


@pytest.mark.parametrize("die_in", [*STEPS, "between the steps"])
async def test_triage_survives_kill_9_at_each_stage(tmp_path, die_in):
    def survive(*steps):
        if die_in in steps:
            assert server.wait() == -signal.SIGKILL
            server.start()
        elif die_in not in STEPS:
            server.restart()

    with Server.serve(tmp_path, APP, env={"DIE_IN": die_in}) as server:
        assert publish(server, "FileTicket/start/filing", {"ticket_id": "t-1", "text": "It hums."})
        watch(server, "filing/events/result", "completed")

        # A step may kill the server before its command's acknowledgement has left the socket.
        assert publish(server, "TriageSupportTicket/start/t-1", {"ticket_id": "t-1"}) or die_in in STEPS
        survive("load_ticket", "draft")
        assert watch(server, "t-1/events/state", "waiting")["waiting_for"][0]["name"] == "humanReview"
        before_the_wait = (tmp_path / "steps.log").read_text().split()
        survive()
        assert publish(server, "t-1/signal/humanReview", {"approved_response": "It should."}) or die_in in STEPS
        survive("resolve")
        result = watch(server, "t-1/events/result", "completed")
        survive()
        assert watch(server, "t-1/events/result", "completed") == result

    assert result["result"] == "It should."
    ran = (tmp_path / "steps.log").read_text().split()
    assert set(ran[len(before_the_wait) :]) == {"resolve"}
    if die_in in STEPS:
        assert ran == sorted([*STEPS, die_in], key=STEPS.index)
    async with Engine([], tmp_path / "data") as stored:
        assert stored.tables.SupportTicket.get("t-1")["status"] == "resolved"
        assert [entry["run"] for entry in stored.tables.AuditEntry.scan()] == ["t-1"]
