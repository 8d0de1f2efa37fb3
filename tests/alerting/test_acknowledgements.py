"""What each kind of sink does with an acknowledgement, and with its end."""

import pytest
from msgspec.structs import replace

from stream_anomaly.alerting.actions import acknowledgement, reminder
from stream_anomaly.state import history
from stream_anomaly.state.action import Action
from tests.alerting.conftest import hook
from tests.alerting.test_alertmanager import PROGRAM, Server
from tests.services import alert, until, web

ACK = Action(id="1", kind="ack", time=0, by="ann")
WARNING = alert(severity="warning")
CRITICAL = alert(id="a-critical")
STORY = [
    WARNING,
    acknowledgement(WARNING, ACK),
    reminder(CRITICAL, ACK.id),
    CRITICAL,
    alert(status="resolved"),
]


def pager(receiver, **more):
    return hook(receiver, "pagerduty", routing_key="key", **more)


def events(receiver):
    return [(own["event_action"], own.get("payload", {}).get("severity")) for own in receiver.accepted]


def test_pagerduty_is_acknowledged_and_then_raises_the_alert_anew(start, receiver):
    service = start(pager(receiver))
    service.post(*STORY)
    service.drain()
    assert events(receiver) == [
        ("trigger", "warning"),
        ("acknowledge", None),
        ("resolve", None),
        ("trigger", "critical"),
        ("resolve", None),
    ]
    assert {own["dedup_key"] for own in receiver.accepted} == {"a"}


def test_slack_says_who_is_on_it_and_a_webhook_hears_no_notice(start, receiver):
    service = start(hook(receiver, "slack"), hook(receiver))
    service.post(*STORY)
    service.drain()
    lines = [own["text"] for own in receiver.accepted if "text" in own]
    assert [line.split()[1] for line in lines] == ["Warning", "Acknowledged", "Critical", "Resolved"]
    assert "acknowledged by ann" in lines[1]
    assert [own["id"] for own in receiver.accepted if "id" in own] == ["a-firing", "a-resolved"]


def test_an_acknowledged_summary_pages_again_when_it_turns_critical(start, receiver):
    service = start(pager(receiver, summarize_after=1))
    service.post(WARNING, alert("b", severity="warning"))
    service.drain()
    summary = history.find(service.folder.outbox, receiver.accepted[0]["dedup_key"]).alerts[0]
    for alerts in ([acknowledgement(summary, ACK)], [CRITICAL], [alert(own, "resolved") for own in "ab"]):
        service.post(*alerts)
        service.drain()
    assert [action for action, _ in events(receiver)] == [
        "trigger",
        "acknowledge",
        "resolve",
        "trigger",
        "resolve",
    ]


@pytest.mark.skipif(not PROGRAM, reason="Alertmanager is not installed")
def test_alertmanager_stops_its_reminders_but_tells_of_the_escalation_and_the_end(start, receiver, tmp_path):
    def silences():
        found = web.get(f"{server.url}/api/v2/silences").json()
        return [own["status"]["state"] for own in found]

    def states():
        found = web.get(f"{server.url}/api/v2/alerts").json()
        return [own["status"]["state"] for own in found]

    (folder := tmp_path / "alertmanager").mkdir()
    server = Server(folder, receiver)
    try:
        server.start()
        service = start({"type": "alertmanager", "url": server.url})
        service.post(WARNING)
        until(lambda: server.told("chat"))
        service.post(STORY[1])
        until(lambda: states() == ["suppressed"])
        start({"type": "alertmanager", "url": server.url}).post(other := alert("b"))  # renews the silence
        until(lambda: server.told("pager", "b"))
        assert silences() == ["active"]
        service = start({"type": "alertmanager", "url": server.url})
        service.post(replace(other, id="b-resolved", status="resolved"), *STORY[2:4])
        until(lambda: server.told("pager", "a"))
        assert silences() == ["expired"]
        service.post(acknowledgement(CRITICAL, ACK))
        until(lambda: "active" in silences())
        service.post(STORY[-1])
        until(lambda: server.told("pager", "a") == server.told("chat") == ["firing", "resolved"])
    finally:
        server.stop()
