"""Loops over small arrays, compiled by numba. In numpy, each step of one would cost more to call than to do.

A kernel is compiled on import, for the types in its annotations, so no forecast ever waits for the compiler. The
result is kept on disk until the kernel's own file changes. So a kernel must use no kernel or constant of another file.
Indices are not checked, unless NUMBA_BOUNDSCHECK is set, as it is by `make test`.
"""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar, cast, get_type_hints

import numpy as np
from numba import from_dtype, njit
from numba.core.types import Array, boolean, float32, float64, int64

_Function = TypeVar("_Function", bound=Callable[..., Any])
# numpy's own types take an element for an array, and a kernel handles little else.
_Numbers = Any

# The digit counts the axes. `In` arrays are only read, and may be any view. The others are contiguous and writable.
In1 = Annotated[_Numbers, Array(float64, 1, "A", readonly=True)]
In2 = Annotated[_Numbers, Array(float64, 2, "A", readonly=True)]
In3 = Annotated[_Numbers, Array(float64, 3, "A", readonly=True)]
In4 = Annotated[_Numbers, Array(float64, 4, "A", readonly=True)]
InInts = Annotated[_Numbers, Array(int64, 1, "A", readonly=True)]
InFlags = Annotated[_Numbers, Array(boolean, 1, "A", readonly=True)]
Doubles1 = Annotated[_Numbers, float64[::1]]
Doubles2 = Annotated[_Numbers, float64[:, ::1]]
Doubles3 = Annotated[_Numbers, float64[:, :, ::1]]
Doubles4 = Annotated[_Numbers, float64[:, :, :, ::1]]
Singles3 = Annotated[_Numbers, float32[:, :, ::1]]
Singles4 = Annotated[_Numbers, float32[:, :, :, ::1]]
Flags = Annotated[_Numbers, boolean[::1]]


def kernel(function: _Function) -> _Function:
    hints = get_type_hints(function, include_extras=True)
    del hints["return"]
    types = tuple(
        hint.__metadata__[0] if hasattr(hint, "__metadata__") else from_dtype(np.dtype(hint)) for hint in hints.values()
    )
    try:
        return cast(_Function, njit([types], cache=True, error_model="numpy")(function))
    except (RuntimeError, OSError):
        # Nowhere to keep it, as on a read-only or full disk.
        return cast(_Function, njit([types], error_model="numpy")(function))
