"""Shared by the benchmarks: a timer, and the line that puts a figure beside its peer and its target."""

import time
from collections.abc import Callable


def seconds(
    job: Callable[[], object], repeats: int = 3, clock: Callable[[], float] = time.process_time
) -> float:
    """The best of a few runs, so that compiling doesn't count. CPU time unless told otherwise."""
    best = float("inf")
    for _ in range(repeats):
        start = clock()
        job()
        best = min(best, clock() - start)
    return best


def report(what: str, figure: str, target: str, met: bool) -> None:
    print(f"{'ok  ' if met else 'MISS'}  {what}: {figure} (target: {target})", flush=True)


def compare(what: str, rate: float, peer: str, peer_rate: float, times: float) -> None:
    """Rates are per second; the target is `times` the peer's."""
    ratio = rate / peer_rate
    report(what, f"{rate:,.0f}/s, {ratio:,.2f}x {peer} at {peer_rate:,.0f}/s", f"{times:g}x", ratio >= times)
