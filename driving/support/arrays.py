"""Array aliases, and the checks that data passes once, at the boundary."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from driving.support.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]
else:
    Array = np.ndarray  # a planner's own interpreter may have a numpy without `typing`

# The default of a field that its class fills in.
AUTO: Any = None

# No coordinate on Earth is larger, and squares of this stay far from overflow.
LARGEST_VALUE = 1e8
_SMALL = 4096  # values


def to_numpy(value: Any) -> Array:
    """Any array-like as an array. Torch tensors may have any dtype and device, and may need gradients."""
    if hasattr(value, "detach"):
        value = value.detach().cpu().double().numpy()
    return np.asarray(value)


def for_kernel(array: Array, dtype: Any = np.float64) -> Array:
    """Contiguous and writable, copied only if need be: numba compiles a kernel again for any other kind of array."""
    array = np.asarray(array, dtype)
    return array if array.flags.carray else array.copy()


def checked(name: str, value: Any, dtype: Any, shape: tuple[int | None, ...], *, allow_nan: bool = False) -> Array:
    """`value` as a read-only array that nobody else can change. In `shape`, None is any length."""
    try:
        array = np.asarray(to_numpy(value), dtype=dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be an array of {np.dtype(dtype).name}: {error}") from error
    if array.shape == (0,) and shape and not shape[0]:
        array = array.reshape([length or 0 for length in shape])
    if array.shape != shape and not _fits(array.shape, shape):
        wanted = ", ".join("n" if length is None else str(length) for length in shape)
        raise InputError(f"{name} must have shape ({wanted}), not {array.shape}")
    if array.dtype.kind == "f" and not _is_ordinary(array):
        fine = np.abs(array) <= LARGEST_VALUE
        if not (fine | np.isnan(array) if allow_nan else fine).all():
            raise InputError(f"{name} holds NaN, infinity or a value beyond {LARGEST_VALUE:g}")
    if array.flags.writeable or not array.flags.c_contiguous:
        array = array.copy()
        array.setflags(write=False)
    return array


def _is_ordinary(array: Array) -> bool:
    """The quickest proof that no value is NaN or too large. It may fail where all are fine."""
    if array.size <= _SMALL:
        return float(np.vdot(array, array)) <= LARGEST_VALUE**2
    return bool(array.min() >= -LARGEST_VALUE and array.max() <= LARGEST_VALUE)


@functools.lru_cache(maxsize=256)
def _fits(found: tuple[int, ...], shape: tuple[int | None, ...]) -> bool:
    return len(found) == len(shape) and all(want in (None, got) for want, got in zip(shape, found))


def settle(
    owner: Any, field: str, dtype: Any, shape: tuple[int | None, ...], default: Any = None, *, allow_nan: bool = False
) -> Array:
    """Replace a frozen dataclass's field by its checked array. A field left at AUTO is filled with `default`."""
    value = getattr(owner, field)
    if value is None and default is not None:
        value = np.full([length or 0 for length in shape], default)
    array = checked(f"{type(owner).__name__}.{field}", value, dtype, shape, allow_nan=allow_nan)
    object.__setattr__(owner, field, array)
    return array


def require_range(name: str, values: Array, low: int, high: int) -> None:
    """Kernels index with these values unchecked, so each must lie in low..high - 1."""
    if values.size and (values.min() < low or values.max() >= high):
        raise InputError(f"{name} must lie in {low}..{high - 1}, but spans {values.min()}..{values.max()}")


def unchecked(cls: Any, **fields: Any) -> Any:
    """A frozen dataclass from parts that are known to be valid, for per-step code."""
    instance = object.__new__(cls)
    object.__setattr__(instance, "__dict__", fields)
    return instance


def expand(counts: Array) -> tuple[Array, Array]:
    """For counts (2, 3): owners (0, 0, 1, 1, 1) and ranks (0, 1, 0, 1, 2)."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
