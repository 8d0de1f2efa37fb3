"""Keeps a kernel's value in plain memory. A generator copies each of its variables at every `yield`, which
for two dozen arrays takes as long as to judge a point. So it keeps only the address.
"""

from typing import Any

import numba
import numpy as np
from numba.core.registry import cpu_target
from numba.extending import intrinsic
from numpy.typing import NDArray


def room_for(kind: Any) -> NDArray[np.uint8]:
    context = cpu_target.target_context
    return np.zeros(context.get_abi_sizeof(context.get_data_type(kind)), np.uint8)


@intrinsic  # type: ignore[untyped-decorator]
def pin(typing: Any, value: Any, room: Any) -> Any:
    """Returns the address. The caller keeps the room alive, and the arrays in the value."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = context.make_array(room)(context, builder, arguments[1]).data
        address = builder.bitcast(start, context.get_value_type(signature.return_type))
        context.pack_value(builder, value, arguments[0], address)
        return address

    return numba.types.CPointer(value)(value, room), lower


@intrinsic  # type: ignore[untyped-decorator]
def pinned(typing: Any, address: Any) -> Any:
    """The value there. Only for kernels that count no references."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.unpack_value(builder, address.dtype, arguments[0])

    return address.dtype(address), lower
