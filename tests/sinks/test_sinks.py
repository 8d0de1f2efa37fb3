import base64
import json
import logging
import os
import time
import traceback
import uuid
from email.utils import formatdate

import httpx
import pytest
from standardwebhooks import Webhook as Verifier

from stream_anomaly_connectors.sinks.alertmanager import Alertmanager
from stream_anomaly_connectors.sinks.file import File
from stream_anomaly_connectors.sinks.kafka import Kafka
from stream_anomaly_connectors.sinks.pagerduty import PagerDuty
from stream_anomaly_connectors.sinks.sink import Refused, Undelivered
from stream_anomaly_connectors.sinks.slack import Slack
from stream_anomaly_connectors.sinks.stdout import Stdout
from stream_anomaly_connectors.sinks.webhook import Webhook
from stream_anomaly_connectors.sources.kafka import Kafka as KafkaSource
from tests.services import Receiver, Topic, alert, both_clients, free_address, until
from tests.sources.test_kafka import Reading

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


def send(kind, *alerts, **settings):
    sink = kind.parse({"name": "test", **settings})
    try:
        sink.send(alerts)
    finally:
        sink.close()


def test_standard_output_gets_one_line_for_each_alert(capfd):
    send(Stdout, alert("a", message="two\nlines \x1b[31m"), alert("b"))
    out = capfd.readouterr().out
    assert [json.loads(line)["incident"] for line in out.splitlines()] == ["a", "b"]
    assert "\x1b" not in out


def test_a_file_keeps_what_it_had_and_a_torn_line_spoils_no_other(tmp_path):
    path = tmp_path / "new" / "alerts.jsonl"
    send(File, alert("a"), path=path)
    path.write_bytes(path.read_bytes() + b'{"id": "to')
    send(File, alert("b"), path=path)
    assert path.read_bytes().splitlines() == [alert("a").to_json(), b'{"id": "to', alert("b").to_json()]


def test_a_webhook_is_signed_and_has_our_headers():
    with Receiver() as receiver:
        sent = alert(message="Übersee ✓")
        send(Webhook, sent, url=receiver.url, secret=SECRET, headers={"Authorization": "Bearer abc\n"})
    (request,) = receiver.requests
    assert Verifier(SECRET).verify(request.body, request.headers) == json.loads(sent.to_json())
    assert (request.headers["webhook-id"], request.headers["Authorization"]) == (sent.id, "Bearer abc")


@pytest.mark.parametrize(
    ("status", "final"), [(302, False), (400, True), (404, True), (408, False), (429, False), (503, False)]
)
def test_only_a_client_error_is_final(status, final):
    with (
        Receiver(lambda _: (status, {"location": "/other"})) as receiver,
        pytest.raises(Undelivered) as caught,
    ):
        send(Webhook, alert(), url=receiver.url)
    assert isinstance(caught.value, Refused) == final
    assert str(status) in str(caught.value)
    assert len(receiver.requests) == 1


@pytest.mark.parametrize(("header", "wait"), [("120", 120), (None, 120), ("soon", 0)])
def test_retry_after_is_seconds_or_a_date(header, wait):
    headers = {"retry-after": header or formatdate(time.time() + 120, usegmt=True)}
    with Receiver(lambda _: (429, headers)) as receiver, pytest.raises(Undelivered) as caught:
        send(Webhook, alert(), url=receiver.url)
    assert caught.value.wait == pytest.approx(wait, abs=10)


@pytest.mark.parametrize("kind", [Webhook, Slack, PagerDuty, Alertmanager])
def test_no_failure_shows_a_secret(kind, caplog):
    caplog.set_level(logging.INFO)
    token = uuid.uuid4().hex
    settings = {"headers": {"x-key": token}} | ({"routing_key": token} if kind is PagerDuty else {})
    with Receiver(lambda _: 403) as receiver:
        for url in (receiver.url, f"http://{free_address()}", "htps://127.0.0.1"):
            with pytest.raises((Undelivered, ValueError)) as caught:
                send(kind, alert(), url=f"{url}/{token}", **settings)
            assert token not in "".join(traceback.format_exception(caught.value)) + caplog.text
    assert token not in repr(kind.parse({"name": "test", "url": f"{receiver.url}/{token}", **settings}))


def test_text_from_the_data_mentions_nobody_in_slack():
    with Receiver() as receiver:
        send(Slack, alert(message="<!channel> <https://a.test|b> & *c*"), url=receiver.url)
    (message,) = receiver.accepted
    assert message["text"].endswith("&lt;!channel&gt; &lt;https://a.test|b&gt; &amp; *c*")
    assert message["mrkdwn"] is False


def test_pagerduty_triggers_and_resolves_by_one_key():
    with Receiver(lambda _: 202) as receiver:
        send(
            PagerDuty, alert(message="x" * 5000), alert(status="resolved"), url=receiver.url, routing_key="k"
        )
    trigger, resolve = receiver.accepted
    assert (trigger["event_action"], trigger["dedup_key"], trigger["routing_key"]) == ("trigger", "a", "k")
    assert (len(trigger["payload"]["summary"]), trigger["payload"]["severity"]) == (1024, "critical")
    assert resolve == {"routing_key": "k", "dedup_key": "a", "event_action": "resolve"}


def test_alertmanager_gets_the_same_valid_labels_for_both_alerts():
    labels = {"page.url": "/a", "severity": "mine", "1st": "b"}
    with Receiver() as receiver:
        send(Alertmanager, alert(labels=labels), alert(status="resolved", labels=labels), url=receiver.url)
    ((firing, resolved),) = receiver.accepted
    assert receiver.requests[0].path == "/api/v2/alerts"
    assert firing["labels"] == resolved["labels"]
    assert firing["labels"].items() >= {("page_url", "/a"), ("key_severity", "mine"), ("key_1st", "b")}
    assert firing["endsAt"] > resolved["endsAt"]


@pytest.mark.skipif("TEST_ALERTMANAGER" not in os.environ, reason="TEST_ALERTMANAGER names no server")
@pytest.mark.parametrize("started", ["2020-01-01T00:00:00.123456789Z", "2099-01-01T00:00:00Z"])
def test_the_real_alertmanager_opens_and_closes_an_incident_of_any_date(started):
    url, incident = os.environ["TEST_ALERTMANAGER"], uuid.uuid4().hex
    details = {"started": started, "labels": {"page.url": 'a "b"\n', "empty": ""}}

    def active():
        return httpx.get(f"{url}/api/v2/alerts", params={"filter": f'incident="{incident}"'}).json()

    send(Alertmanager, alert(incident, **details), url=url)
    assert [one["labels"]["page_url"] for one in until(active)] == ['a "b"\n']
    send(Alertmanager, alert(incident, "resolved", **details), url=url)
    until(lambda: not active(), 10)


@both_clients
@pytest.mark.parametrize("compression", ["gzip", "snappy", "lz4", "zstd"])
def test_a_topic_gets_an_incidents_alerts_in_order(client, compression):
    topic, alerts = Topic(), [alert("a", message="long " * 200), alert("a", "resolved")]
    send(Kafka, *alerts, compression=compression, **topic.settings(client))
    with Reading(KafkaSource.parse(topic.settings())) as reading:
        assert reading.take(2) == [one.to_json() for one in alerts]


@both_clients
def test_a_broker_that_is_away_is_worth_another_try_and_too_large_an_alert_is_not(client):
    settings = Topic().settings(client) | {"timeout": "1s"}
    with pytest.raises(Refused):
        send(Kafka, alert(message="x" * 2_000_000), **settings)
    with pytest.raises(Undelivered) as caught:
        send(Kafka, alert(), **settings | {"brokers": free_address()})
    assert not isinstance(caught.value, Refused)
