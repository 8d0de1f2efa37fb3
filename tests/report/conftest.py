import shutil
from functools import cache

import pytest

from tests.report.browser import CHROMIUM, chromium


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("chromium is not on PATH; .ci/browser installs it")
    with chromium("--process-per-site") as launched:
        yield launched


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    """Every page is opened as this file, since Chromium keeps compiled scripts by their address."""
    return tmp_path_factory.mktemp("browser") / "page.html"


@pytest.fixture(scope="module")
def device(browser, shown):
    """Pages on one device share a process, which compiles plotly once. Reports store nothing in it."""

    @cache
    def context_of(phone, dark):
        context = browser.new_context(
            offline=True,
            timezone_id="Asia/Tokyo",  # not the data's, so that a time which the browser converts shows
            viewport={"width": 375, "height": 700} if phone else {"width": 1280, "height": 900},
            is_mobile=phone,
            has_touch=phone,
            color_scheme="dark" if dark else "light",
        )
        if not (phone or dark):
            context.new_page().goto(shown.as_uri())  # keeps the process and its scripts between tests
        return context

    return context_of


@pytest.fixture
def visit(device, shown):
    """Opens a file. The test fails if the page logs an error, opens a dialog or asks for anything else."""
    pages, faults = [], []

    def open_page(path, ready=".main-svg", fragment="", phone=False, dark=False):
        shutil.copy(path, shown)
        pages.append(page := device(phone, dark).new_page())
        own = (shown.as_uri(), "data:", "blob:")
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        page.goto(shown.as_uri() + f"#{fragment}" * bool(fragment))
        page.wait_for_selector(ready)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert faults == []


@pytest.fixture
def replayed(cli, tmp_path):
    """Replays a frame with robust-z, unless the words name another detector."""

    def run(frame, *words):
        frame.to_csv(tmp_path / "points.csv", index=False)
        ran = cli("replay", tmp_path / "points.csv", "--detector", "robust-z", *words)
        assert ran.status == 0, ran.err
        return ran

    return run


@pytest.fixture
def report(replayed, tmp_path):
    def write(frame, *words):
        replayed(frame, *words, "--report", tmp_path / "report.html")
        return tmp_path / "report.html"

    return write
