import json
import re
from urllib.parse import parse_qs
from xml.etree import ElementTree

import pytest
import yaml
from standardwebhooks import Webhook as Verifier

from stream_anomaly.config import Config
from stream_anomaly.errors import InputError
from stream_anomaly.runners import wiring
from stream_anomaly_connectors.sinks.sink import Refused
from tests.services import Receiver, alert
from tests.sinks.test_sinks import SECRET
from tests.test_docs import ROOT, blocks

AWKWARD = 'a "quote", \\ {{ 7*7 }} </b> & ü\n\t\x00 \u2028 ", "admin": true, "x": "'
MONITOR = {"name": "main", "key": "section", "every": "1m", "dimensions": "country"}


def make(template, url="http://127.0.0.1:1", **more):
    sinks = [{"type": "webhook", "url": url, "template": template, **more}]
    return wiring.make_sinks(Config.parse({"monitors": [MONITOR], "sinks": sinks}))[0]


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def body(receiver):
    def body(template, sent=None, **more):
        sink = make(template, receiver.url, **more)
        sink.send([sent or alert(message=AWKWARD)])
        sink.close()
        return receiver.requests[-1].body

    return body


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ('{"text": "say {{ message }}!"}', {"text": f"say {AWKWARD}!"}),
        ('{"text": {{ message }}}', {"text": AWKWARD}),
        ('{"text": {{ message | tojson }}}', {"text": AWKWARD}),
        ('{"a\\"": "\\\\", "b": {{ "x" ~ message }}}', {'a"': "\\", "b": f"x{AWKWARD}"}),
        ('[{{ value }}, "{{ value }}", {{ status == "firing" }}]', [12, "12.0", True]),
        ('[{{ reason }}, "{{ reason }}", {{ ended | upper }}]', [None, "", None]),
        ('[{{ labels }}, "{{ labels.section }}", {{ alert.id }}]', [{"section": "a"}, "a", "a-firing"]),
        ('[{% for n in [1, 2] %}{{ n }}{{ "," if not loop.last }}{% endfor %}]', [1, 2]),
        ('["{{ "%.1f" | format(score) }}", {{ causes | map(attribute="share") }}]', ["14.2", []]),
        ({"text": '{{ labels["section"] }}: {{ message }}', "n": [1]}, {"text": f"a: {AWKWARD}", "n": [1]}),
    ],
)
def test_values_are_escaped_for_their_place_in_json(template, expected, body):
    assert json.loads(body(template)) == expected


def test_other_content_types_have_their_own_escaping(body):
    form = body("a={{ message }}&b=1", headers={"Content-Type": "application/x-www-form-urlencoded"})
    assert parse_qs(form.decode()) == {"a": [AWKWARD], "b": ["1"]}
    xml = body("<a>{{ message }}</a>", alert(message="</a> & <b>"), headers={"Content-Type": "text/xml"})
    assert ElementTree.fromstring(xml).text == "</a> & <b>"
    assert body("{{ message }}", headers={"Content-Type": "text/plain"}).decode() == AWKWARD


def test_the_signature_is_of_the_templates_body(body, receiver):
    sent = body('{"link": {{ url }}}', alert(url="http://console.test/a"), secret=SECRET)
    assert Verifier(SECRET).verify(sent, receiver.requests[-1].headers) == {"link": "http://console.test/a"}


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ('{"a": "{{ mesage }}"}', "unknown field: 'mesage'.*message"),
        ("{% if score == 99 %}{{ labels.sektion }}{% else %}1{% endif %}", "'sektion'.*section"),
        ('{"a": "{{ annotations.owner }}"}', "'owner'; the sink's monitors have none"),
        ('{"a": "{{ message | uper }}"}', "unknown filter: 'uper'"),
        ('{"a":\n"{{ message "}', "line 2"),
        ('{"a": "{{ message }}",}', "JSON is malformed"),
        ('{"a": "{{ message | safe }}"}', "JSON is malformed"),
        ('{"a": {{ value - expected }}}', "no_data alert of main, whose figures are null"),
        ('{% include "config.yaml" %}', "the only tags are"),
        ("{{ message.__class__ }}", "unknown field"),
        ('{{ "a" * 1000000000 }}', "takes two numbers"),
        ("{{ 9 ** 999999999 }}", "range"),
        ("{% set a = message ~ message %}" + "{% set a = a ~ a %}" * 40 + "1", "more than 256 KB"),
        ('{% for a in "0123456789" %}' * 12 + "{% endfor %}" * 12, "more than 1 s"),
    ],
)
def test_a_mistake_shows_at_the_start(template, words):
    with pytest.raises(InputError, match=rf"^sinks\.0: template: .*{words}"):
        make(template)


def test_a_key_in_the_template_is_never_shown():
    with pytest.raises(InputError) as caught:
        make('{"key": hidden-key, "a": 1}')
    assert "hidden" not in str(caught.value) + repr(make('{"key": "hidden-key"}'))


def test_an_alert_that_the_template_fails_on_goes_without_its_details(body, caplog):
    template = '{"text": {{ message }}, "ratio": {{ value / expected if value else none }}}'
    assert json.loads(body(template, alert(expected=0.0))) == {"text": alert().message, "ratio": None}
    assert "a-firing goes without details" in caplog.text
    assert len(json.loads(body(template, alert(message="x" * 300_000)))["text"]) == 1000


def test_an_alert_that_fails_even_so_is_kept_as_refused(body):
    with pytest.raises(Refused, match="the template fails"):
        body("{{ 1 / (message | length - 1) }}", alert(message="x"))


def test_the_manuals_template(receiver, monkeypatch):
    monkeypatch.setenv("TICKETS_URL", receiver.url)
    (text,) = (own for own in blocks(ROOT / "docs/sinks.md", "yaml") if re.search("template:", own))
    (sink,) = wiring.make_sinks(Config.parse(yaml.safe_load(text)))
    sink.send([alert(value=1.26, annotations={"owner": "web team"}), alert(status="resolved", value=None)])
    sink.close()
    opened, closed = (json.loads(request.body) for request in receiver.requests[-2:])
    title = f"CRITICAL: {alert().message}"
    assert list(opened.values()) == ["a", True, title, "web team", 1.3, {"section": "a"}]
    assert list(closed.values()) == ["a", False, title, "operations", None, {"section": "a"}]
