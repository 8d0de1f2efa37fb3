import re
import time

import pytest
from playwright.sync_api import expect

from stream_anomaly.console import access
from tests.console.conftest import HOSTILE, Service, history, write
from tests.live.harness import POINTS
from tests.services import Receiver, until

expect.set_options(timeout=60_000)


@pytest.fixture
def visit(browser, service):
    """The test fails if the page throws, breaks its policy, opens a dialog or asks another host."""
    contexts, faults = [], []

    def open_page(fragment="", signed_in=True, phone=False, dark=False, service=service):
        size = {"width": 360, "height": 700} if phone else {"width": 1280, "height": 900}
        scheme = "dark" if dark else "light"
        contexts.append(
            browser.new_context(viewport=size, is_mobile=phone, has_touch=phone, color_scheme=scheme)
        )
        page, own = contexts[-1].new_page(), (f"{service.url}/", "data:", "blob:")
        page.set_default_timeout(60_000)
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        code = f"code={access.credential(service.token, 'link')}&" * signed_in
        page.goto(f"{service.url}/#{code}{fragment}")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


def tab_to(page, target):
    expect(target).to_be_visible()
    for _ in range(60):
        if target.evaluate("own => own === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail("the keyboard does not reach it")


def press(page, name):
    tab_to(page, page.get_by_role("button", name=name, exact=True))
    page.keyboard.press("Enter")


def charted(page):
    """The number of points that are drawn."""
    return len(re.findall("[ML]", page.locator("#chart [data-name=value]").get_attribute("d")))


def test_an_alerts_link_asks_for_the_token_and_then_shows_the_incident_live(visit, service):
    incident = service.incident("web-5")
    page = visit(incident["url"].partition("#")[2], signed_in=False)
    expect(page.locator("#secret")).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.locator("#sign-in-error")).to_contain_text("neither the token")
    assert "web-5" not in page.content()
    page.keyboard.press("Control+A")
    page.keyboard.type(f"{service.token}\n")
    expect(page.locator("#title")).to_have_text(incident["message"])
    legend = r"value 900, an anomaly.*expected band [\d.]+ to [\d.]+a week before 10\d.*critical"
    expect(page.locator("#legend")).to_contain_text(re.compile(legend))
    dot, band = (page.locator(name).bounding_box() for name in ("[data-name=anomaly]", "polygon"))
    assert dot["y"] + 150 < band["y"] and band["width"] > 800
    expect(page.locator("#facts")).to_contain_text(re.compile("gone.*refused.*410.*pager.*delivered"))
    assert service.token not in page.evaluate("JSON.stringify(localStorage)")
    service.send("web-5", *[100] * 5)
    expect(page.locator("#state")).to_contain_text("resolved")
    expect(page.locator("#legend")).to_contain_text("value 100")
    tab_to(page, page.locator("#chart"))
    page.keyboard.press("Home")
    expect(page.locator("#legend")).not_to_contain_text("value 100expected")
    page.reload()
    expect(page.locator("#about")).to_contain_text("recovered")


def test_search_chart_zoom_reload_and_back_by_keyboard(visit):
    page = visit()
    expect(page.locator("#monitors .badge")).to_have_text(["judging", "learning"])
    assert "code" not in page.url
    tab_to(page, page.locator("#to-search"))
    page.keyboard.press("Enter")
    expect(page.locator("#words")).to_be_focused()
    page.keyboard.type("web-11\n")
    expect(page.locator("#title")).to_contain_text("host=web-11")
    tab_to(page, page.get_by_role("link", name="1w"))
    page.keyboard.press("Enter")
    until(lambda: charted(page) > 400)
    expect(page.get_by_role("link", name="1w")).to_be_focused()
    box = page.locator("#chart").bounding_box()
    page.mouse.move(box["x"] + 400, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 600, box["y"] + 100, steps=5)
    page.mouse.up()
    until(lambda: 0 < charted(page) < 200)
    shown = page.locator("#chart").text_content(), charted(page)
    page.reload()
    assert shown[1] == charted(page) and shown[0] == page.locator("#chart").text_content()
    page.go_back()
    expect(page.get_by_role("link", name="Latest")).to_have_attribute("aria-current", "true")
    page.go_back()
    expect(page.locator("#words")).to_have_value("web-11")
    expect(page.locator("#series a")).to_have_count(1)


def test_acknowledging_and_marking_as_expected_can_be_undone(visit, service):
    own = service.incident("web-6")["incident"]
    page = visit()
    expect(page.locator("#headline")).to_be_focused()
    page.keyboard.type("/web-6\n")
    expect(page.locator("#title")).to_contain_text("web-6")
    press(page, "Acknowledge")
    expect(page.locator("#state")).to_contain_text("acknowledged")
    assert service.api(f"incidents/{own}")["acknowledged"]
    page.keyboard.press("Enter")  # the focus is still on the button, which now undoes it
    expect(page.locator("#state")).not_to_contain_text("acknowledged")
    press(page, "Mark as expected")
    expect(page.locator("#state")).to_contain_text("expected")
    assert [action["kind"] for action in service.api("actions", incident=own)] == ["expected"]
    page.locator("#toast").get_by_role("button", name="Undo").click()
    expect(page.locator("#state")).not_to_contain_text("expected")
    assert not service.api("actions", incident=own)


def test_a_silence_is_for_the_series_in_view_and_is_listed_until_it_is_ended(visit, service):
    page = visit(f"series={service.series('web-7')}")
    expect(page.locator("#title")).to_contain_text("web-7")
    page.goto(f"{service.url}/#series={service.series('web-8')}")
    expect(page.locator("#title")).to_contain_text("web-8")
    press(page, "Silence…")
    page.keyboard.type("soon\n")
    expect(page.locator("#silence-error")).to_contain_text("duration")
    page.keyboard.press("Control+A")
    page.keyboard.type("2h")
    tab_to(page, page.locator("#comment"))
    page.keyboard.type("<b>deploy</b>")
    page.keyboard.press("Tab")
    page.keyboard.type("ann\n")
    expect(page.locator("#toast")).to_contain_text("Silenced until")
    (silence,) = service.api("silences")
    assert (silence["monitor"], silence["labels"], silence["by"]) == ("points", {"host": "web-8"}, "ann")
    page.goto(service.incident("web-8")["url"])
    expect(page.locator("#facts")).to_contain_text("Not sent: it was silenced")
    page.locator("#to-actions").click()
    expect(page.locator("#in-force")).to_contain_text("points for host=web-8: <b>deploy</b>")
    press(page, "End")
    expect(page.locator("#ended")).to_contain_text("host=web-8")
    assert not service.api("silences")


def test_data_stays_text_and_fits_a_phone_in_the_dark(visit, service):
    incident = service.incident(HOSTILE)
    page = visit(phone=True, dark=True)

    def check(where):
        expect(page.locator(where)).to_contain_text(HOSTILE)
        assert not page.locator("img").count()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

    check("#open")
    page.locator(f"#open a[href$='{incident['incident']}']").tap()
    until(lambda: charted(page))
    check("#title")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(17, 21, 28)"
    page.get_by_role("button", name="Silence…").tap()
    expect(page.locator("#labels input")).to_have_value(HOSTILE)
    page.get_by_role("button", name="Cancel").tap()
    page.locator("#to-search").tap()
    check("#series")


def test_an_unknown_incident_and_a_service_that_has_gone_are_told_of(visit, tmp_path):
    write(tmp_path, history(["a"], days=1))
    with Service(tmp_path) as own:
        own.said("caught up")
        page = visit("incident=../overview", service=own)
        expect(page.locator("#missing")).to_be_visible()
        page.get_by_role("link", name="All incidents").click()
        expect(page.locator("#headline")).to_have_text("No open incidents")
        address = own.url.removeprefix("http://")
    expect(page.locator("#troubles")).to_contain_text("The service does not answer")
    with Service(tmp_path, metrics=address):
        expect(page.locator("#troubles")).to_be_empty()
        page.locator("#to-actions").click()
        press(page, "Sign out")
        expect(page.locator("#sign-in")).to_be_visible()


def test_the_series_of_a_query_have_labels_of_their_own(visit, tmp_path):
    """As Prometheus gives them: all in one column, and not the same for each series."""
    keys = ['{"job":"api","zone":"eu"}', '{"job":"api","zone":"us"}', "{}"]
    rows = [row | {"_labels": row["host"]} for row in history(keys, days=1)]
    write(tmp_path, [*rows, rows[-3] | {"time": rows[-3]["time"] + 30, "value": 900}])
    with Service(tmp_path, monitors=[POINTS | {"key": "_labels", "publish": True}]) as own:
        (incident,) = until(lambda: own.said("caught up") and own.api("incidents", status="open"))
        assert re.search(r'stream_anomaly_value{key_job="api",.*zone="eu"} 900', own.get("/metrics").text)
        page = visit(f"incident={incident['incident']}", service=own)
        expect(page.locator("#legend")).to_contain_text("critical")
        press(page, "Silence…")
        page.keyboard.press("Enter")
        assert until(lambda: own.api("silences"))[0]["labels"] == {"job": "api", "zone": "eu"}


def test_a_summary_that_has_paged_can_be_acknowledged(visit, tmp_path):
    write(tmp_path, history("abc", days=1))
    with Receiver() as pager:
        sink = {"type": "pagerduty", "url": pager.url, "routing_key": "k", "summarize_after": 1}
        with Service(tmp_path, sinks=[sink]) as own:
            own.said("caught up")
            write(tmp_path, [{"time": time.time(), "host": host, "value": 900} for host in "abc"])
            summary = until(lambda: pager.accepted)[0]["dedup_key"]
            page = visit(f"incident={summary}", service=own)
            expect(page.locator("#title")).to_contain_text("fired together")
            tab_to(page, page.locator("#buttons").get_by_role("button", name="Acknowledge"))
            page.keyboard.press("Enter")
            event = until(lambda: pager.accepted[1:])[0]
            assert (event["event_action"], event["dedup_key"]) == ("acknowledge", summary)
            expect(page.locator("#state")).to_contain_text("acknowledged")
