"""The access logs of Apache and nginx, in their common and combined formats."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_anomaly.arrays import present, split_text
from stream_anomaly_connectors.sources.files.layout import Layout
from stream_anomaly_connectors.sources.files.reader import Chunk, quote_line

_COLUMNS = ["client", "time", "method", "path", "status", "bytes", "referrer", "agent"]
_QUOTED = r'(?:[^"\\]|\\.)*'
_LINE = (
    r"^(?:[\w.-]+:\d+ )?(?P<client>\S+) [^\[]*\[(?P<time>\d\d/\w{3}/\d{4}:[\d:.]+ [+-]\d{4})\] "
    rf'"(?:(?P<method>[A-Z-]+) (?P<path>(?:[^ "\\]|\\.)+))?{_QUOTED}" (?P<status>\d{{3}}) (?P<bytes>\d+|-)'
    rf'(?: "(?P<referrer>{_QUOTED})" "(?P<agent>{_QUOTED})")?(?: |$)'
)


def is_access_log(head: bytes) -> bool:
    lines = head[: 1 << 16].lstrip().splitlines()[:10]
    return 2 * sum(bool(re.match(_LINE.encode(), line)) for line in lines) >= max(len(lines), 1)


class LogParser:
    layout = Layout(" ", _COLUMNS, _COLUMNS)

    def parse(self, block: bytes, line: int, columns: Sequence[str], last: bool) -> tuple[Chunk, int, bytes]:
        """The rows of the lines from number `line` on, and the next line's number. No record spans lines."""
        texts = block.splitlines()
        # Each group that captures slows the pattern down.
        pattern = re.sub(r"\?P<(\w+)>", lambda group: group[0] if group[1] in columns else "?:", _LINE)
        found = pc.extract_regex(split_text(b"\n".join(texts), "\n"), pattern)
        fits, matched = present(found), found.drop_null()
        cells = {name: matched.field(name) for name in columns}
        if "bytes" in cells:  # Apache writes no bytes as -
            cells["bytes"] = pc.replace_substring(cells["bytes"], "-", "0")
        broken = [line + row for row in np.flatnonzero(~fits).tolist() if texts[row].strip()]
        fault = quote_line(texts[broken[0] - line], "is no line of an access log") if broken else ""
        rows = pa.RecordBatch.from_arrays(list(cells.values()), list(cells))
        return Chunk(rows, line + np.flatnonzero(fits), broken, fault), line + len(texts), b""
