"""Reads a user's `.npy`, `.pt` or sparse `.npz` array a slice at a time. No code in it is run."""

import pickle
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError


@dataclass(frozen=True)
class ArrayFile:
    path: Path
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    read: Callable[[Any], Array]
    """Copies a slice. It maps the file anew for each, so that the file's pages do not pile up."""
    is_plain_float32: bool = False
    """Whether it can be read where it lies, as a store's own feature file can."""
    held_bytes = 0

    def __getitem__(self, index: Any) -> Array:
        return self.read(index)


def wrong_shape(array: ArrayFile, expected: str) -> InputError:
    return InputError(
        f"{array.path} holds {array.dtype} of shape {array.shape}. Save it as {expected}."
    )


def _open_npy(path: Path) -> ArrayFile:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError, OSError) as error:
        raise InputError(
            f"{path} is not a whole .npy file of numbers ({error}). Save it again with numpy.save."
        ) from None

    def read(index: Any) -> Array:
        return np.array(np.lib.format.open_memmap(path, mode="r")[index])

    is_row_major = array.ndim == 2 and array.strides == (4 * array.shape[1], 4)
    plain = array.dtype == np.float32 and is_row_major
    return ArrayFile(path, array.dtype, array.shape, read, plain)


def load_tensors(path: Path) -> Any:
    """Map what torch.save wrote, or return None if that is anything but tensors and plain values."""
    import torch

    try:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, ValueError, LookupError, OSError):
        return None


def _open_tensor(path: Path) -> ArrayFile:
    import torch

    tensor = load_tensors(path)
    is_dense = isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided
    if not is_dense or tensor.is_quantized:
        raise InputError(
            f"{path} does not hold one plain tensor, so it was not opened. "
            "Save a dense tensor alone with torch.save, or use numpy.save."
        )

    def copied(part: torch.Tensor) -> Array:
        narrow = part.is_floating_point() and part.element_size() < 4  # numpy lacks bfloat16
        return np.array((part.float() if narrow else part).numpy(force=True))

    dtype = copied(tensor.new_empty(0)).dtype
    return ArrayFile(path, dtype, tuple(tensor.shape), lambda at: copied(load_tensors(path)[at]))


def open_array(path: Path) -> ArrayFile:
    array = _open_npy(path) if path.suffix.lower() == ".npy" else _open_tensor(path)
    if array.dtype.kind not in "biufU":
        raise InputError(f"{path} holds {array.dtype}. Save it as numbers.")
    return array


class SparseFile:
    """A matrix that `scipy.sparse.save_npz` wrote. It is held as it is, and made dense a slice at a time."""

    is_plain_float32 = False

    def __init__(self, path: Path) -> None:
        self.path, self.dtype = path, np.dtype(np.float32)
        with self._reading(), np.load(path, allow_pickle=False) as archive:
            self.shape = tuple(archive["shape"].tolist())
            self.held_bytes = 2 * sum(each.file_size for each in archive.zip.infolist())

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error):
            raise InputError(
                f"{self.path} is not a sparse matrix. Save one with scipy.sparse.save_npz, or a "
                "dense one with numpy.save."
            ) from None

    @cached_property
    def _matrix(self) -> Any:
        import scipy.sparse

        with self._reading():
            matrix = scipy.sparse.load_npz(self.path)
            getattr(matrix, "check_format", lambda: None)()
            return matrix.tocsr()

    def __getitem__(self, rows: slice) -> Array:
        return self._matrix[rows].toarray()  # type: ignore[no-any-return]


def open_matrix(path: Path) -> ArrayFile | SparseFile:
    return SparseFile(path) if path.suffix.lower() == ".npz" else open_array(path)
