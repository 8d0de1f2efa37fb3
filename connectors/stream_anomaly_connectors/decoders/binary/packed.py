"""A batch of messages in one buffer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stream_anomaly_connectors.decoders.decoder import HEADER, Bodies

Ints = NDArray[np.int64]


@dataclass(frozen=True)
class Packed:
    data: NDArray[np.uint8]
    starts: Ints
    ends: Ints
    indices: Ints  # of each message in its batch

    @classmethod
    def of(cls, bodies: Bodies) -> Self:
        """Leaves out the tombstones."""
        present: Any = bodies
        try:
            joined, indices = b"".join(present), np.arange(len(bodies))
        except TypeError:
            indices = np.flatnonzero([body is not None for body in bodies])
            joined = b"".join(present := [body for body in bodies if body is not None])
        sizes = np.fromiter(map(len, present), np.int64, len(present))
        ends = np.cumsum(sizes)
        return cls(np.frombuffer(joined, np.uint8), ends - sizes, ends, indices)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, which: Any) -> Self:
        return replace(self, starts=self.starts[which], ends=self.ends[which], indices=self.indices[which])

    def __iter__(self) -> Iterator[bytes]:
        return (self.data[start:end].tobytes() for start, end in zip(self.starts, self.ends, strict=True))

    def after(self, size: int) -> Self:
        return replace(self, starts=self.starts + size)

    def start_with(self, prefix: bytes) -> NDArray[np.bool_]:
        same = self.ends - self.starts >= len(prefix)
        for place, byte in enumerate(prefix if same.any() else b""):
            same &= self.data.take(self.starts + place, mode="clip") == byte
        return same

    def framed(self) -> Self:
        """Those with Confluent's header, without it."""
        return self[self.start_with(b"\0") & (self.ends - self.starts >= HEADER)].after(HEADER)

    def schema_ids(self) -> Ints:
        """Of messages whose header has been taken off."""
        return np.ravel(self.data[self.starts[:, None] + np.arange(-4, 0)].view(">u4")).astype(np.int64)
