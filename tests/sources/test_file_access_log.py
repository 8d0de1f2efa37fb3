import gzip

import pytest

from stream_anomaly_connectors.decoders.lines import Lines
from tests.parsing.helpers import ns, read

NAMES = ("client", "method", "path", "status", "referrer", "agent")
START = "203.0.113.9 - - [31/Jan/2024:15:05:00 +0100] "
COMBINED = START + '"GET /a?b=1,2 HTTP/2.0" 200 512 "https://example.org/" "Tool/1 (a, b; c)"'
CELLS = ("203.0.113.9", "GET", "/a?b=1,2", "200", "https://example.org/", "Tool/1 (a, b; c)", 512)
LINES = {
    COMBINED: CELLS,
    COMBINED + ' "198.51.100.1" 0.012': CELLS,
    "example.org:443 " + COMBINED: CELLS,
    COMBINED.replace("203.0.113.9 - -", "2001:db8::1 - ann lee"): ("2001:db8::1", *CELLS[1:]),
    COMBINED.replace("(a, b; c)", r"\"x\""): (*CELLS[:5], r"Tool/1 \"x\"", 512),
    START + '"HEAD / HTTP/1.0" 304 -': ("203.0.113.9", "HEAD", "/", "304", "", "", 0),
    START + r'"\x16\x03\x01" 400 157 "-" "-"': ("203.0.113.9", "", "", "400", "-", "-", 157),
}


@pytest.mark.parametrize("line", LINES)
def test_a_line_as_servers_write_it(tmp_path, line):
    rows, skipped = read(tmp_path, f"{line}\r\n" * 2, keys=NAMES, values=("bytes",))
    assert (rows, skipped.counts) == ([(*ns("2024-01-31T14:05"), *LINES[line])] * 2, {})


def test_a_broken_line_costs_no_other(tmp_path):
    content = "\n".join([COMBINED, "", START + '"GET /cut', COMBINED])
    rows, skipped = read(tmp_path, gzip.compress(content.encode()), values=("bytes",))
    assert len(rows) == 2
    assert skipped.examples["broken line"].startswith("a.txt line 3 is no line of an access log")


def test_followed_lines_are_read_alike():
    batch, lines = [COMBINED.encode(), b"\xff", b"restarting", COMBINED.encode()], Lines(COMBINED.encode())
    assert lines.sample(batch).schema.names == ["client", "time", *NAMES[1:4], "bytes", *NAMES[4:]]
    rows, indices, *_ = lines.decode(batch, ("status", "bytes"))
    assert (rows.to_pydict(), indices.tolist()) == ({"status": ["200"] * 2, "bytes": ["512"] * 2}, [0, 3])
