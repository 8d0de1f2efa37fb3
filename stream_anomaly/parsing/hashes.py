"""Cells as hashes, for counting the distinct ones."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_anomaly.arrays import to_numpy
from stream_anomaly.jit import kernel
from stream_anomaly.parsing.cells import as_key, bytes_of, hash_of
from stream_anomaly.points import Floats


def as_hashes(column: pa.Array) -> Floats:
    """Spread evenly between 0 and 1, and NaN where blank. Cells that would be one key have one hash."""
    keys = as_key(column)
    hashes = np.empty(len(keys.dictionary))
    _hash(*bytes_of(keys.dictionary), hashes)
    return np.asarray(hashes[to_numpy(keys.indices)])


@kernel
def _hash(offsets: NDArray[np.int32], data: NDArray[np.uint8], out: Floats) -> None:
    for i in range(len(out)):
        bits = hash_of(data, offsets[i], offsets[i + 1])
        out[i] = (bits >> np.uint64(11)) / 2.0**53 if offsets[i + 1] > offsets[i] else np.nan
