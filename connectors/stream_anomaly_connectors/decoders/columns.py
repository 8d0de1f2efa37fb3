"""For a source that has columns already: `Messages(Rows(batch), lanes, decoder=COLUMNS)`."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from stream_anomaly_connectors.decoders.decoder import SAMPLED, Bodies, Decoded, Decoder


class Rows(Sequence[bytes]):
    """Each row stands for a message. It is written out, as JSON, only if it is set aside."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        self.batch = batch

    def __len__(self) -> int:
        return len(self.batch)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Rows(self.batch[index])
        return msgspec.json.encode(self.batch.slice(range(len(self))[index], 1).to_pylist()[0], enc_hook=str)


class Columns(Decoder):
    def sample(self, bodies: Bodies) -> pa.RecordBatch:
        assert isinstance(bodies, Rows)
        return bodies.batch.slice(0, SAMPLED)

    def decode(self, bodies: Bodies, columns: tuple[str, ...]) -> Decoded:
        assert isinstance(bodies, Rows)
        known = bodies.batch.schema.names
        return Decoded(bodies.batch.select([one for one in columns if one in known]), np.arange(len(bodies)))


COLUMNS = Columns()
