"""Sets aside stray times, such as 1970 or 2099. A jump ahead is held until later rows confirm it."""

from itertools import pairwise

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_anomaly.arrays import to_arrow, to_numpy
from stream_anomaly.durations import DAY, LONGEST
from stream_anomaly.eventtime.tick import END
from stream_anomaly.jit import kernel
from stream_anomaly.parsing.cells import plain
from stream_anomaly.points import Ints

STRAY = "time far from all others"
FAR = DAY  # the shortest jump that is doubted, and how far from the clock a time is believed at once
_FAR_GAPS = 20  # times the widest gap so far
_CONFIRMING = 2  # further times, each different from the one before
_OPENING = 5  # different times, whose middle one tells where the stream starts
_MOST_HELD = 200_000  # rows; so many are believed as they are
_PASS, _STRAY, _HOLD = range(3)

Fates = NDArray[np.uint8]


class GuardState(msgspec.Struct):
    latest: int | None = None
    widest_gap: int = 0


class TimestampGuard:
    def __init__(self, state: GuardState) -> None:
        self._state = state
        self._held: list[pa.RecordBatch] = []
        self._held_rows = 0
        self.first: int | None = None  # the first time that this object has let pass

    @property
    def held(self) -> pa.RecordBatch | None:
        return _joined(self._held) if self._held else None

    @held.setter
    def held(self, rows: pa.RecordBatch | None) -> None:
        self._held, self._held_rows = ([], 0) if rows is None else ([rows], len(rows))

    @property
    def held_from(self) -> int | None:
        return int(self._held[0]["time"][0].as_py()) if self._held else None

    def admit(
        self, rows: pa.RecordBatch | None, now: int | None = None, last: bool = False
    ) -> tuple[pa.RecordBatch | None, pa.RecordBatch | None]:
        """Takes sorted rows. Returns those that are believed by now, held ones first, and the stray ones.

        After the `last` rows, a jump that is still unconfirmed is refuted.
        """
        if self._held and rows and now is None and not last and self._settles_nothing(rows):
            self._held.append(rows)
            self._held_rows += len(rows)
            return None, None
        if self._held and (rows is not None or now is not None or last):
            rows, self.held = _joined(self._held if rows is None else [*self._held, rows]), None
        if rows is None:
            return None, None
        times, state = to_numpy(rows["time"]), self._state
        fates, trusted = np.zeros(len(times), np.uint8), END if now is None else now - FAR
        latest = self._start(times, trusted, last, fates) if state.latest is None else state.latest
        if latest is None:
            self.held = rows
            return None, None
        state.latest, state.widest_gap = _sift(times, latest, state.widest_gap, trusted, last, fates)
        if self.first is None and _PASS in fates:
            self.first = int(times[np.argmax(fates == _PASS)])
        if not np.count_nonzero(fates):
            return rows, None
        self.held = rows.slice(int(np.argmax(fates == _HOLD))) if _HOLD in fates else None
        return rows.filter(to_arrow(fates == _PASS)), rows.filter(to_arrow(fates == _STRAY))

    def _settles_nothing(self, rows: pa.RecordBatch) -> bool:
        """More rows of the last held time. To join each small batch to the others takes quadratic time."""
        time = to_numpy(self._held[-1]["time"])[-1]
        return self._held_rows + len(rows) < _MOST_HELD and bool((to_numpy(rows["time"]) == time).all())

    def _start(self, times: Ints, trusted: int, last: bool, fates: Fates) -> int | None:
        """The time at which the stream starts, once that can be told. Far earlier rows are strays."""
        changes = np.flatnonzero(np.diff(times[: _MOST_HELD + 1])) + 1
        opening = np.append(0, changes)[:_OPENING]
        ordered = np.unique(times[opening]).tolist()
        if len(opening) < _OPENING and not last and len(times) <= _MOST_HELD:
            if ordered[-1] < trusted:
                return None
            ordered = [time for time in ordered if time > trusted - LONGEST]
        gaps = sorted(later - earlier for earlier, later in pairwise(ordered)) or [0]
        usual, middle = min(gaps[(len(gaps) - 1) // 2], LONGEST), int(ordered[len(ordered) // 2])
        first = times[: opening[-1] + 1]
        fates[: len(first)] = (first < middle - max(FAR, _FAR_GAPS * usual)) * _STRAY
        self._state.widest_gap = usual
        return middle


def _joined(parts: list[pa.RecordBatch]) -> pa.RecordBatch:
    """A column may be plain text in one batch and a dictionary in the next."""
    if len(parts) == 1:
        return parts[0]
    tables = [pa.table(list(map(plain, rows.columns)), rows.schema.names) for rows in parts]
    return pa.concat_tables(tables, promote_options="permissive").combine_chunks().to_batches()[0]


@kernel
def _sift(times: Ints, latest: int, widest: int, trusted: int, last: bool, fates: Fates) -> tuple[int, int]:
    for i in range(len(times)):
        far = max(FAR, _FAR_GAPS * widest)
        if fates[i] == _STRAY or times[i] <= latest:
            if times[i] < latest - max(far, LONGEST):
                fates[i] = _STRAY
            continue
        if times[i] - far > latest and times[i] < trusted:
            confirmed, j = 0, i + 1
            while j < len(times) and confirmed < _CONFIRMING and j - i < _MOST_HELD:
                if times[j] < times[i] - far:
                    break
                confirmed += _CONFIRMING if times[j] >= trusted else times[j] != times[j - 1]
                j += 1
            if confirmed < _CONFIRMING and j - i < _MOST_HELD:
                waiting = j == len(times) and not last
                for k in range(i, j):
                    fates[k] = _HOLD if waiting else _STRAY
                if waiting:
                    break
                continue
        latest, widest = times[i], max(widest, min(times[i] - latest, LONGEST))
    return latest, widest
