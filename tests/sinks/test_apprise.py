"""Each service is a receiver of ours on loopback."""

import email
import email.policy
import logging
import re
import traceback
from contextlib import contextmanager

import pytest
import yaml
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from apprise.plugins.base import NotifyBase
from apprise.plugins.discord import NotifyDiscord

from stream_anomaly.config import Config
from stream_anomaly.errors import InputError
from stream_anomaly.runners import wiring
from stream_anomaly_connectors.sinks.apprise import Apprise
from stream_anomaly_connectors.sinks.sink import Deferred, Refused, Undelivered
from tests.services import Receiver, alert, certificate, free_address
from tests.sinks.test_sinks import send
from tests.test_docs import ROOT, blocks

TOKEN = "hidden" * 5
DISCORD = f"https://discord.com/api/webhooks/123456789012345678/{TOKEN}"
MARKUP = "@everyone <@123> <at>boss</at> [pay](https://a.test) **b** <img src=x>\r\nBcc: x@a.test"
NOTES = {
    "url": "https://console.test/i/a",
    "annotations": {"runbook": "https://wiki.test/a_b", "owner": "web"},
}


@pytest.fixture(autouse=True)
def discord(monkeypatch):
    monkeypatch.setattr(NotifyBase, "throttle", lambda *_, **__: None)
    with Receiver(lambda _: 204) as receiver:
        monkeypatch.setattr(NotifyDiscord, "notify_url", receiver.url)
        yield receiver


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def teams(tls, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tls[0]))
    with Receiver(lambda _: 202, tls[2]) as receiver:
        receiver.workflow = f"{receiver.url.replace('https', 'workflows')}/0a1b2c/{TOKEN}"
        yield receiver


class Mailbox(list):
    answer = "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.append(
            (envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default))
        )
        return self.answer


@contextmanager
def mail_server(context):
    def log_in(*given):
        return AuthResult(success=given[-1].password == TOKEN.encode(), handled=False)

    box = Mailbox()
    box.address = free_address()
    secure = {"tls_context": context, "authenticator": log_in, "auth_required": True}
    server = Controller(box, "127.0.0.1", int(box.address.split(":")[1]), ready_timeout=60, **secure)
    server.start()
    try:
        yield box
    finally:
        server.stop()


@pytest.fixture
def mail(tls, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tls[0]))
    with mail_server(tls[2]) as box:
        box.url = f"mailtos://alerts:{TOKEN}@{box.address}?from=a@example.com&to=b@example.com"
        yield box


def test_the_manuals_recipe_reaches_all_three(teams, discord, mail, monkeypatch):
    given = {"TEAMS_URL": teams.workflow, "DISCORD_URL": DISCORD, "SMTP_SERVER": mail.address}
    for name, text in (given | {"SMTP_PASSWORD": TOKEN}).items():
        monkeypatch.setenv(name, text)
    (text,) = (own for own in blocks(ROOT / "docs/sinks.md", "yaml") if "apprise" in own)
    for sink in wiring.make_sinks(Config.parse(yaml.safe_load(text))):
        sink.send([alert(**NOTES), alert(status="resolved", **NOTES)])
    cards = [str(card["attachments"][0]["content"]["body"]) for card in teams.accepted]
    letters = [f"{letter['subject']} {letter.get_body(['plain']).get_content()}" for _, letter in mail]
    for firing, resolved in (cards, [own["content"] for own in discord.accepted], letters):
        assert "Critical" in firing and "Resolved" in resolved
        for part in (alert().message, NOTES["url"], "https://wiki.test/a_b", "owner: web"):
            assert part in firing and part in resolved
    assert mail[0][0] == ["oncall@example.com"]


@pytest.mark.parametrize("options", ["", "?format=markdown"])
def test_text_from_the_data_is_no_markup_in_discord(discord, options):
    send(Apprise, alert(message=MARKUP, monitor="@here", row={"note": MARKUP}), url=DISCORD + options)
    (message,) = discord.accepted
    text = message["embeds"][0]["description"] if options else message["content"]
    assert "everyone" in text and not re.search(r"@\w|<@|\]\(|(?<!\\)\*", text)
    assert not any(message.get("allowed_mentions", {}).values())


def test_text_from_the_data_is_no_markup_in_teams(teams):
    send(Apprise, alert(message=MARKUP), url=teams.workflow)
    card = teams.accepted[0]["attachments"][0]["content"]
    assert "entities" not in card["msteams"]
    assert "boss" in card["body"][-1]["text"] and not re.search(
        r"<\w|\]\(|(?<!\\)\*", card["body"][-1]["text"]
    )


@pytest.mark.parametrize("options", ["", "&format=html"])
def test_text_from_the_data_is_no_markup_or_header_in_a_mail(mail, options):
    send(Apprise, alert(message=MARKUP), url=mail.url + options)
    ((to, letter),) = mail
    assert (to, letter["bcc"]) == (["b@example.com"], None)
    assert "<img src=x>" in letter["subject"]
    assert not any(
        "<img" in part.get_content() for part in letter.walk() if part.get_content_subtype() == "html"
    )


def test_a_long_message_gives_way_to_the_links(discord):
    send(Apprise, alert(message="long *" * 5000, **NOTES), url=DISCORD)
    (message,) = discord.accepted
    assert len(message["content"]) <= 2000
    assert NOTES["url"] in message["content"] and message["content"].endswith("owner: web")


@pytest.mark.parametrize(("status", "outcome"), [(400, Refused), (404, Deferred), (503, Undelivered)])
def test_a_status_says_whether_to_try_again(discord, status, outcome):
    discord.answer = lambda _: status
    with pytest.raises(Undelivered, match=f"HTTP {status}") as caught:
        send(Apprise, alert(), url=DISCORD)
    assert type(caught.value) is outcome


def test_a_mail_servers_refusal_is_named(mail, monkeypatch):
    mail.answer = "451 later"
    with pytest.raises(Undelivered, match="SMTP 451"):
        send(Apprise, alert(), url=mail.url)
    with pytest.raises(Deferred, match="SMTP 535"):
        send(Apprise, alert(), url=mail.url.replace(TOKEN, "wrong"))
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(Undelivered, match="certificate is not trusted"):
        send(Apprise, alert(), url=mail.url)


def test_no_failure_shows_a_secret(discord, caplog, capfd):
    caplog.set_level(logging.INFO)
    discord.answer, closed = lambda _: 403, free_address()
    urls = [DISCORD, f"json://me:{TOKEN}@{closed}/{TOKEN}", f"nothing://{TOKEN}", f"{DISCORD} {DISCORD}"]
    for url in [*urls, f"mailto://me:{TOKEN}@{closed}?from=a@example.com"]:
        with pytest.raises((Undelivered, InputError)) as caught:
            send(Apprise, alert(), url=url)
        assert TOKEN not in "".join(
            [*traceback.format_exception(caught.value), caplog.text, *capfd.readouterr()]
        )
    assert TOKEN not in repr(Apprise.parse({"name": "test", "url": DISCORD}))


def test_the_url_that_teams_shows_is_understood():
    path = "powerautomate/automations/direct/workflows/0a1b2c/triggers/manual/paths/invoke"
    url = f"https://a.b.environment.api.powerplatform.com:443/{path}?api-version=1&sv=1.0&sig={TOKEN}"
    assert Apprise.parse({"name": "test", "url": url})._service.signature == TOKEN
