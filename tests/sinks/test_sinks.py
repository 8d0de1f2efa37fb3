import base64
import json
import logging
import os
import time
import traceback
import uuid
from datetime import datetime
from email.utils import formatdate
from functools import partial

import pytest
from standardwebhooks import Webhook as Verifier

from stream_anomaly.errors import InputError
from stream_anomaly_connectors.sinks.alertmanager import Alertmanager
from stream_anomaly_connectors.sinks.file import File
from stream_anomaly_connectors.sinks.kafka import Kafka
from stream_anomaly_connectors.sinks.pagerduty import PagerDuty
from stream_anomaly_connectors.sinks.sink import Deferred, Refused, Undelivered
from stream_anomaly_connectors.sinks.slack import Slack
from stream_anomaly_connectors.sinks.stdout import Stdout
from stream_anomaly_connectors.sinks.webhook import Webhook
from stream_anomaly_connectors.sources.kafka import Kafka as KafkaSource
from tests.services import Receiver, Topic, alert, both_clients, certificate, free_address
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
    ("kind", "status", "outcome"),
    [
        *((Webhook, status, Undelivered) for status in (302, 408, 429, 503)),
        *((Webhook, status, Deferred) for status in (400, 401, 404)),
        (Webhook, 410, Refused),
        (Slack, 403, Deferred),
        (Slack, 400, Refused),
    ],
)
def test_a_status_says_whether_to_try_again(kind, status, outcome):
    with (
        Receiver(lambda _: (status, {"location": "/other"})) as receiver,
        pytest.raises(Undelivered) as caught,
    ):
        send(kind, alert(), url=receiver.url)
    assert type(caught.value) is outcome
    assert str(status) in str(caught.value)
    assert len(receiver.requests) == 1


@pytest.mark.parametrize(
    "secret", ["whsec_ab-cd_efgh", "my_secret-word", "pass!word", "äbcd", "whsec_", "ab=cd"]
)
def test_a_secret_that_would_lose_characters_is_refused(secret):
    with pytest.raises(InputError, match="secret: must be base64"):
        Webhook.parse({"name": "test", "url": "http://127.0.0.1", "secret": secret})


@pytest.mark.parametrize("secret", [SECRET[6:], SECRET.rstrip("="), f"{SECRET[:20]}\n{SECRET[20:]}\n"])
def test_a_secret_may_lack_its_prefix_or_padding_and_have_line_breaks(secret):
    with Receiver() as receiver:
        send(Webhook, alert(), url=receiver.url, secret=secret)
    assert Verifier(SECRET).verify(receiver.requests[0].body, receiver.requests[0].headers)


def test_a_sinks_own_authority_leaves_the_other_sinks_alone(tmp_path):
    ca, key, context = certificate(tmp_path)
    with Receiver(tls=context) as receiver:
        send(Webhook, alert(), url=receiver.url, ca=ca)
        with pytest.raises(Undelivered, match=r"not trusted.*`ca`"):
            send(Webhook, alert(), url=receiver.url)
    assert len(receiver.accepted) == 1
    with pytest.raises(InputError, match="ca names no file of PEM certificates"):
        send(Webhook, url=receiver.url, ca=key)


@pytest.fixture
def set_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return partial(monkeypatch.setenv, "ALL_PROXY")


def test_a_socks_proxy_is_used(set_proxy):
    class ThroughSocks(Receiver):
        def finish_request(self, connection, address):
            connection.recv(3)
            connection.sendall(b"\5\0")
            self.asked = connection.recv(100)
            connection.sendall(b"\5\0\0\1" + bytes(6))
            super().finish_request(connection, address)

    with ThroughSocks() as proxy:
        set_proxy(proxy.url.replace("http", "socks5"))
        send(Webhook, alert(), url=f"http://{(address := free_address())}")
    assert int.from_bytes(proxy.asked[-2:]) == int(address.rpartition(":")[2])
    assert len(proxy.accepted) == 1


def test_a_proxy_of_an_unknown_kind_is_named_at_the_start(set_proxy):
    set_proxy(f"socks4://me:hidden@{free_address()}")
    with pytest.raises(InputError, match="ALL_PROXY must be") as caught:
        send(Webhook, url=f"http://{free_address()}")
    assert "hidden" not in str(caught.value)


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


def test_pagerduty_refuses_a_url_that_is_no_web_address():
    with pytest.raises(InputError, match="web address"):
        PagerDuty.parse({"name": "pager", "routing_key": "key", "url": "localhost:1/v2/enqueue"})


def test_pagerduty_triggers_and_resolves_by_one_key():
    with Receiver(lambda _: 202) as receiver:
        send(
            PagerDuty, alert(message="x" * 5000), alert(status="resolved"), url=receiver.url, routing_key="k"
        )
    trigger, resolve = receiver.accepted
    assert (trigger["event_action"], trigger["dedup_key"], trigger["routing_key"]) == ("trigger", "a", "k")
    assert (len(trigger["payload"]["summary"]), trigger["payload"]["severity"]) == (1024, "critical")
    assert resolve == {"routing_key": "k", "dedup_key": "a", "event_action": "resolve"}


def test_alertmanager_gets_valid_labels_and_the_default_hold_if_it_shows_no_config():
    labels = {"page.url": "/a", "severity": "mine", "1st": "b"}
    with Receiver() as receiver:
        send(Alertmanager, alert(labels=labels), alert(status="resolved", labels=labels), url=receiver.url)
    ((posted,),) = receiver.accepted
    assert receiver.requests[0].path == "/api/v2/alerts"
    assert posted["labels"].items() >= {("page_url", "/a"), ("key_severity", "mine"), ("key_1st", "b")}
    assert 300 < datetime.fromisoformat(posted["endsAt"]).timestamp() - receiver.requests[0].time < 330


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
