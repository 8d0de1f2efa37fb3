"""What every online detector is to the engine."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property, partial
from math import isfinite
from typing import Any, ClassVar, Self, final

from numpy.typing import ArrayLike

from stream_anomaly.online.single import SingleSeries, Verdict
from stream_anomaly.points import Points, State, Verdicts
from stream_anomaly.settings import Settings, plain_errors


class AnyDetector(Settings):
    """A detector's fields are its parameters."""

    name: ClassVar[str]
    phrases: ClassVar[tuple[str, ...]] = ("{moved} {value}; about {expected} is usual",)
    """How an alert puts each view into words, after the series' name. `moved` is "rose to" or "fell to";
    there are also `value`, `expected`, `lower`, `upper`, `weekday` ("Monday") and `clock` ("14:05")."""
    knobs: ClassVar[frozenset[str]] = frozenset({"threshold", "sensitivity"})
    """Parameters that may change without making what was learnt useless."""
    new_level_phrase: ClassVar[int] = -1
    """For a detector that holds its baseline until `Points.new_normal_after`: the phrase that its calm points
    have once it has adopted a new level. For others, the engine infers that from the values."""

    def __init__(self, **parameters: Any) -> None:
        with plain_errors():
            super().__init__(**parameters)

    @property
    def multivariate(self) -> bool:
        return False

    @property
    def takes_text(self) -> bool:
        return False

    @property
    def longest_season(self) -> int:
        """In nanoseconds, where a parameter sets it. A silent series is kept for longer than this."""
        return 0


class Detector(AnyDetector):
    """Judges each point on arrival, from earlier points of the same series alone, and then learns it.

    What it has learnt is in plain arrays that the caller owns. The result is the same, bit for bit, however
    the points are cut into batches and whichever row of the state a series has.
    """

    @property
    @abstractmethod
    def limit(self) -> float:
        """Scores above this are anomalous."""

    @abstractmethod
    def allocate(self, series: int, columns: int) -> State:
        """Zeroed arrays with a row for each series. A row of zeros is a series that has seen nothing."""

    @abstractmethod
    def judge(self, state: State, points: Points, out: Verdicts) -> None:
        """Fills `out`, which starts blank, and updates rows `points.series` of the state."""

    def call(self, state: State, points: Points, out: Verdicts) -> partial[None]:
        """The call that judges these points. It can be repeated once their arrays hold other points."""
        return partial(self.judge, state, points, out)

    def update(self, values: ArrayLike, times: ArrayLike | None = None) -> Verdict:
        """Judges and learns the next point, or an array of points, of one series that this object remembers.

        Without `times` or an index of times, the points are a minute apart. NaN is a missing value.
        """
        shortcut = self._series.shortcut  # taken here, since one more call would add a tenth to the time
        if shortcut and times is None and isinstance(values, float) and isfinite(values):
            cell, verdicts = shortcut
            cell[0] = values
            return next(verdicts)
        return self._series.update(values, times)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """The copy goes on from what `update` has learnt, unless other parameters than `knobs` change."""
        copy = super().model_copy(update=update, deep=deep)
        changed = {name for name, value in (update or {}).items() if value != getattr(self, name, None)}
        return copy._with_own_series(keep=changed <= self.knobs)

    def __copy__(self) -> Self:
        return super().__copy__()._with_own_series(keep=True)

    def _with_own_series(self, keep: bool) -> Self:
        if (shared := vars(self).pop("_series", None)) and keep:
            self._series.copy_from(shared)
        return self

    @cached_property
    def _series(self) -> SingleSeries:
        return SingleSeries(self.allocate, self.call, self.limit, self.multivariate)


class CompiledDetector(Detector):
    """One whose `call` is of a kernel, which `update` can repeat without a return to Python."""

    @abstractmethod
    def call(self, state: State, points: Points, out: Verdicts) -> partial[None]: ...

    @final
    def judge(self, state: State, points: Points, out: Verdicts) -> None:
        self.call(state, points, out)()
