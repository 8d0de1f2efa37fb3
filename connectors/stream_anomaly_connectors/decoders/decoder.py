"""The interface of a format."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Bodies = Sequence[bytes | None]

SAMPLED = 500  # messages
HEADER = 5  # bytes, in Confluent's wire format: a zero, and the schema's id


class Unavailable(Exception):
    """The schemas can't be had for now. Its text has no secrets."""


class Decoded(NamedTuple):
    rows: pa.RecordBatch
    indices: NDArray[np.int64]  # of each row's message, ascending; the others are broken


class Decoder(ABC):
    layout: Hashable = None  # where all messages have the same columns: changes when these do
    commas_likely = False  # whether decimal commas are usual in this format

    @abstractmethod
    def sample(self, bodies: Bodies) -> pa.RecordBatch:
        """The first rows, with all their fields. A nested field is named by its dotted path."""

    @abstractmethod
    def decode(self, bodies: Bodies, columns: tuple[str, ...]) -> Decoded:
        """A row for each sound message. A column that no message has may be left out."""

    def fault(self, body: bytes) -> str | None:
        """Why a message gave no row, where the config may be the cause."""
        return None

    def is_ready(self, bodies: Bodies) -> bool:
        """If not, `prepare` must succeed before these messages are decoded."""
        return True

    def prepare(self, bodies: Bodies) -> None:  # noqa: B027
        """Fetches their schemas, or raises Unavailable."""
