"""How every kernel is compiled."""

from typing import Any

import numba

# NaN marks gaps and failures, so the fast-math flags that assume it away stay off.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}

kernel: Any = numba.njit(cache=True, nogil=True, forceinline=True, **_OPTIONS)
"""Compiled once per installation, and free of the GIL so that threads share the rows.

It is inlined into any kernel that calls it. Otherwise a process would run whichever copy it had loaded first, and the
copies round differently, so one seed would give other draws in a new process or on a Dask worker.
"""

scalar: Any = numba.njit(forceinline=True, **_OPTIONS)
"""Inlined into the calling loop, which LLVM can then vectorise."""

template: Any = numba.njit(inline="always", **_OPTIONS)
"""Takes a function as an argument. Inlining it early is what lets its callers be cached."""
