"""How Numba compiles the kernels."""

from typing import Any

import numba


def _can_cache() -> bool:
    """Numba refuses to, where neither the install's folder nor the user's cache is writable."""
    try:
        numba.njit(cache=True)(_can_cache)
    except RuntimeError:
        return False
    return True


CACHE = _can_cache()

# Reordered sums let loops vectorize; NaN and infinity keep their meaning.
kernel: Any = numba.njit(
    nogil=True, cache=CACHE, error_model="numpy", fastmath={"reassoc", "contract", "arcp", "nsz"}
)
