"""`POST /events`, on a real socket."""

import gzip
import json
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import httpx
import pytest

from stream_anomaly.errors import InputError
from stream_anomaly_connectors.sources.pushed import body
from stream_anomaly_connectors.sources.pushed.http import Http
from tests.services import free_address

ROWS = [{"n": 1, "text": "ü\n"}, {"n": 2, "text": "]"}]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS).encode()


class Served:
    def __init__(self, folder, client, **settings):
        self.source = Http.parse({"listen": free_address(), "folder": folder} | settings)
        self.reader, self.position, self._client = self.source.open({}), {}, client

    def post(self, content, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return self._client.post(f"http://{self.source.listen}/events", content=content, headers=headers)

    def read(self):
        messages, progress = self.reader.read(0, ())
        self.position = progress.position
        return list(messages.bodies)

    def reopen(self, position):
        self.reader.close()
        self.reader = self.source.open(position)

    def close(self):
        self.reader.close()


@pytest.fixture(scope="module")
def client():
    with httpx.Client(trust_env=False, timeout=60, limits=httpx.Limits(max_keepalive_connections=0)) as own:
        yield own


@pytest.fixture
def serve(tmp_path, client):
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(closing(Served(tmp_path, client, **settings)))


def test_each_form_of_body_gives_the_same_rows(serve):
    served, indented = serve(), json.dumps(ROWS, indent=2, ensure_ascii=False).encode()
    forms = [LINES, LINES.strip(), b"\xef\xbb\xbf\r\n" + LINES.replace(b"\n", b"\r\n\r\n"), indented]
    for content, headers in [
        *((own, {}) for own in forms),
        (gzip.compress(LINES), {"content_encoding": "gzip"}),
    ]:
        assert served.post(content, **headers).json() == {"accepted": 2}
        assert list(map(json.loads, served.read())) == ROWS
    assert served.post(json.dumps(ROWS[0], indent=2)).json() == {"accepted": 1}
    assert served.post('[{"n": NaN}]').json() == {"accepted": 1}
    assert [served.post(empty).json() for empty in ("", "[]")] == [{"accepted": 0}] * 2
    assert len(served.read()) == 2


def test_a_broken_line_costs_no_other_and_says_where_it_was(serve):
    served = serve()
    served.post(LINES), served.post(b'{"n":\n' + LINES)
    messages, _ = served.reader.read(0, ())
    assert messages.decoder.decode(messages.bodies, ("n",)).indices.tolist() == [0, 1, 3, 4]
    assert messages.origin(2) == "batch 2, message 1"


@pytest.mark.parametrize("content", [b'[{"n": 1}, {"n"', b"time,value\n1,2", LINES.decode().encode("utf-16")])
def test_a_body_without_objects_is_refused_and_kept_as_one_broken_message(serve, content):
    answer = (served := serve()).post(content)
    assert (answer.status_code, "JSON Lines, in UTF-8" in answer.text, served.read()) == (
        400,
        True,
        [content],
    )


def test_requests_past_a_limit_are_refused_whole(serve, monkeypatch):
    served = serve(max_body="1kB")
    monkeypatch.setattr(body, "MOST_EVENTS", 3)
    answers = [
        served.post(LINES * 100),
        served.post(iter([LINES] * 100)),
        served.post(gzip.compress(b" " * 100_000), content_encoding="gzip"),
        served.post(LINES * 2),
        served.post(gzip.compress(LINES)[:-9], content_encoding="gzip"),
        served.post(LINES, content_encoding="br"),
    ]
    assert ([answer.status_code for answer in answers], served.read()) == ([413] * 4 + [400, 415], [])


def test_a_full_spool_pushes_back_until_it_is_read_also_after_a_restart(serve):
    served = serve(backlog=3 * len(LINES))
    assert [served.post(LINES).status_code for _ in range(3)] == [200, 200, 429]
    served.reopen({})
    assert served.post(LINES).headers["retry-after"] == "1"
    assert len(served.read()) == 4
    assert served.post(LINES).status_code == 200


def test_a_spool_that_cannot_be_written_refuses_and_counts_as_away(serve, tmp_path):
    served = serve()
    with closing(sqlite3.connect(next(tmp_path.glob("*.db")))) as other:
        other.execute("ALTER TABLE keys RENAME TO gone")
        assert served.post(LINES, idempotency_key="k").status_code == 503
        assert "cannot write" in served.reader.read(0, ())[1].trouble
        other.execute("ALTER TABLE gone RENAME TO keys")
    assert served.post(LINES, idempotency_key="k").status_code == 200
    assert (served.reader.read(0, ())[1].trouble, served.read()) == (None, [])


def test_rows_stay_until_they_are_saved_and_a_repeat_with_a_key_is_dropped(serve):
    served = serve()
    served.post(LINES, idempotency_key="a"), served.read()
    served.reader.saved(saved := served.position)
    served.post(b'{"n": 3}', idempotency_key="a"), served.read()
    served.reopen(saved)
    assert served.post(LINES, idempotency_key="a").json() == {"accepted": 2}
    assert served.read() == [b'{"n": 3}']
    with closing(served.source.look({})) as look:
        assert look.read(0, ())[0].bodies == [b'{"n": 3}']


def test_requests_at_once_are_each_stored_once(serve):
    served = serve()
    with ThreadPoolExecutor(20) as pool:
        assert all(pool.map(lambda n: served.post(json.dumps({"n": n})).is_success, range(100)))
    assert sorted(json.loads(one)["n"] for one in served.read()) == list(range(100))


def test_a_token_is_needed_off_loopback_and_then_for_every_request(serve):
    with pytest.raises(InputError, match=r"other machines can reach 0\.0\.0\.0, so it needs a token"):
        Http.parse({"listen": "0.0.0.0:8080"})
    assert serve(name="open").post(LINES, origin="https://example.com").status_code == 403
    served = serve(token="s3cret")
    tries = ["Bearer other", "s3cret", "Bearer é".encode(), "bearer s3cret"]
    assert [served.post(LINES, authorization=own).status_code for own in tries] == [401, 401, 401, 200]
    assert (served.post(LINES).status_code, len(served.read())) == (401, 2)
    assert "s3cret" not in f"{served.source!r} {served.position}"


def test_a_look_tries_the_address(serve, tmp_path):
    def trouble(source):
        with closing(source.look({})) as look:
            return look.read(0, ())[1].trouble

    assert trouble(Http.parse({"listen": free_address(), "folder": tmp_path})) is None
    assert list(tmp_path.iterdir()) == []
    assert trouble(serve().source) is None
    with socket.socket() as other:
        other.bind(("127.0.0.1", 0))
        source = Http.parse({"listen": other.getsockname()[1], "folder": tmp_path})
        assert "in use" in trouble(source)
        with pytest.raises(InputError, match=r"source: cannot listen on 127\.0\.0\.1"):
            source.open({})
