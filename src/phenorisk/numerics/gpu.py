"""Whether there is a GPU, and room on it."""

from collections.abc import Iterator
from contextlib import contextmanager

from phenorisk.errors import InputError


def require_gpu() -> None:
    try:
        import cupy
        import numba_cuda  # noqa: F401

        cupy.cuda.Device().use()
    except ImportError as error:
        raise InputError(
            'The device "cuda" needs an NVIDIA GPU, and the packages that `pip install ".[cuda]"` adds in a checkout '
            f"of phenorisk. Importing {error.name or 'them'} failed."
        ) from error
    except RuntimeError as error:
        raise InputError(f'No usable NVIDIA GPU was found ({error}). Use the device "cpu".') from error


@contextmanager
def gpu_memory() -> Iterator[None]:
    from cupy.cuda.memory import OutOfMemoryError

    try:
        yield
    except OutOfMemoryError as error:
        raise InputError(f'The rows do not fit in the GPU\'s memory. {error} Use the device "cpu".') from error
