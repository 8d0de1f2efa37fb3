"""A line of CSV or of an access log in each message, read as a file's are."""

from functools import lru_cache

import numpy as np
import pyarrow as pa

from stream_anomaly_connectors.decoders.decoder import SAMPLED, Bodies, Decoded, Decoder
from stream_anomaly_connectors.sources.files.delimited import line_parser
from stream_anomaly_connectors.sources.files.layout import find_layout
from stream_anomaly_connectors.sources.files.lines import is_utf8
from stream_anomaly_connectors.sources.files.reader import as_array

_line_parser = lru_cache(16)(line_parser)


class Lines(Decoder):
    """`head` is the first lines of their file."""

    def __init__(self, head: bytes) -> None:
        self.layout = self.head = head

    @property
    def commas_likely(self) -> bool:  # type: ignore[override]
        return find_layout(self.head, "the file").commas_likely

    def sample(self, bodies: Bodies) -> pa.RecordBatch:
        return self.decode(bodies[:SAMPLED], tuple(_line_parser(self.head, "the file").layout.names)).rows

    def decode(self, bodies: Bodies, columns: tuple[str, ...]) -> Decoded:
        parser, records = _line_parser(self.head, "the file"), [body or b"" for body in bodies]
        if not is_utf8(block := b"\n".join([*records, b""])):
            return self.decode([record if is_utf8(record) else b"" for record in records], columns)
        names = parser.layout.names
        wanted = [name for name in columns if name in names] or names[:1]
        chunk, lines, _ = parser.parse(block, 0, wanted, True)
        indices = as_array(chunk.places)
        if lines > len(records):  # quoted fields hold line breaks
            ends = np.cumsum([len(record.splitlines()) or 1 for record in records])
            indices = np.searchsorted(ends, indices, "right")
        return Decoded(chunk.rows, indices)
