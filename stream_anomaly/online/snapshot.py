"""A batch method, run now and then over a series' latest points."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from stream_anomaly.batch import Result, find_method
from stream_anomaly.batch.inputs import evenly_spaced, of_one_kind
from stream_anomaly.errors import InputError
from stream_anomaly.online.detector import AnyDetector
from stream_anomaly.online.scale import MAD_TO_SIGMA
from stream_anomaly.points import Floats, Ints, Verdicts

_ALONE, _IN_A_ROW, _NO_NUMBER = range(3)
_TRIAL_ROWS = 2000
_HIGHEST = 1e12  # a method's score is infinite where its scale is 0
_JUST_ABOVE_ONE = np.nextafter(1, 2)


class Snapshot(AnyDetector):
    """After each `every` points, `method` runs on the last `window` and gives the new points their verdicts.

    Any other key is a parameter of the method, such as `k: 5`.
    """

    name: ClassVar[str] = "snapshot"
    knobs: ClassVar[frozenset[str]] = frozenset({"params"})
    phrases: ClassVar[tuple[str, ...]] = (
        "{moved} {value} at {clock}; about {expected} is usual",
        "was {value} in an odd row at {clock}; about {expected} is usual",
        "was part of an odd row at {clock}",
    )

    method: str = "lof"
    window: int = Field(1000, ge=3, le=100_000)
    every: int = Field(100, ge=1)
    params: dict[str, Any] = Field(default_factory=dict)

    @property
    def multivariate(self) -> bool:
        return find_method(self.method).multivariate

    @property
    def takes_text(self) -> bool:
        return find_method(self.method).categories

    @property
    def ahead(self) -> int:
        """How many later points the method needs for a verdict."""
        return int(self.params.get("half_window") or 0)

    @classmethod
    def _gathered(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        own = {name: given[name] for name in given if name in cls.model_fields}
        others = {name: given[name] for name in given if name not in own}
        return {**own, "params": {**own.get("params", {}), **others}} if others else own

    @model_validator(mode="after")
    def _check(self) -> Self:
        find_method(self.method).check(self.params)
        if self.every > self.window and "every" in self.model_fields_set:
            raise ValueError("`every` must not exceed `window`, or some points would get no verdict")
        return self

    def try_out(self, columns: int) -> None:
        """Refuses now, not in mid-stream, a window or a number of columns that the method can't take."""
        rows = self.window if "period" in self.params else min(self.window, _TRIAL_ROWS)
        try:
            self.judge(np.random.default_rng(0).normal(size=(rows, columns)), np.arange(rows), None, 1)
        except InputError as error:
            raise InputError(
                f"{self.method} can't run on a window of {self.window} points: {error}"
            ) from None

    def judge(
        self, values: Floats, times: Ints, cells: list[list[Any]] | None, new: int
    ) -> tuple[Verdicts, Floats]:
        """The verdicts on the last `new` points, and their scores in units of the method's cut-off."""
        result, places = self._run(values, times, cells)
        places, out = places[-new:], Verdicts.blank(new, values.shape[1])
        out.score[:] = np.minimum(result.scores[places], _HIGHEST)
        if self.multivariate:
            _describe_columns(values, ~result.outliers, out)
        else:
            for column, name in ((out.expected, "center"), (out.lower, "lower"), (out.upper, "upper")):
                column[:, 0] = np.broadcast_to(result.figures[name], result.scores.shape)[places]
        # Some methods, such as Rosner's, decide by more than the score.
        strength = out.score / max(result.threshold, 1 / _HIGHEST)
        return out, np.where(
            result.outliers[places], np.fmax(strength, _JUST_ABOVE_ONE), np.minimum(strength, 1)
        )

    def _run(self, values: Floats, times: Ints, cells: list[list[Any]] | None) -> tuple[Result, Ints]:
        """The method's result, and each point's place in it."""
        data: Any = values
        places = np.arange(len(values))
        if cells is not None:
            import pandas as pd

            data = pd.DataFrame(dict(enumerate(map(of_one_kind, zip(*cells, strict=True)))))
        elif "period" in self.params:
            data, places = evenly_spaced(values[:, 0], times)
        return find_method(self.method).function(data, **self.params), places


def _describe_columns(values: Floats, usual: Any, out: Verdicts) -> None:
    """These methods score whole rows. For the alert, each column gets its median and its range among the
    usual rows, and a share that follows its distance from that median."""
    latest, distances = values[-len(out.score) :], np.full(out.share.shape, np.nan)
    for column, own in enumerate(values[usual].T):
        if len(own := own[~np.isnan(own)]):
            centre = out.expected[:, column] = np.median(own)
            out.lower[:, column], out.upper[:, column] = own.min(), own.max()
            scale = MAD_TO_SIGMA * np.median(np.abs(own - centre)) or own.std() or 1
            distances[:, column] = (
                np.minimum(np.abs(latest[:, column] - centre) / scale, _HIGHEST) ** 2 + 1 / _HIGHEST
            )
    with np.errstate(invalid="ignore"):
        out.share[:] = distances / np.nansum(distances, axis=1, keepdims=True)
    out.view[:] = np.where(np.isnan(distances).all(axis=1), _NO_NUMBER, _IN_A_ROW)
