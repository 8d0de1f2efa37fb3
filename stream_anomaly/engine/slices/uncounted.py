"""Kernels without reference counting, which takes a quarter of the time in a loop over slices."""

from stream_anomaly.jit import Function, kernel


def uncounted_kernel(function: Function) -> Function:
    """It can neither make an array nor return one."""
    compiled = kernel(function)
    getattr(compiled, "targetoptions", {})["_nrt"] = False
    return compiled
