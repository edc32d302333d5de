"""Training rows in the form that the passes read, split into chunks for threads."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pgfm_pymc.numerics.jit import kernel
from pgfm_pymc.numerics.sparse import CSRArrays, get_csr_arrays

ROWS_PER_CHUNK = 40_000


class RowMatrix(NamedTuple):
    """A CSR matrix. It is *uniform* if all rows have the same number of entries and every value is one.

    Uniform rows, such as those of id columns, store only their indices.
    """

    arrays: CSRArrays
    row_count: int

    @classmethod
    def from_csr(cls, matrix: sparse.csr_matrix) -> RowMatrix:
        """Wrap `matrix` without copying it."""
        arrays = get_csr_arrays(matrix)
        if _is_uniform(arrays):
            arrays = CSRArrays(np.empty(0, np.uint32), arrays.indices, np.empty(0))
        return cls(arrays, matrix.shape[0])

    @property
    def entry_count(self) -> int:
        """The number of non-zero entries."""
        return len(self.arrays.indices)

    def get_chunk(self, rows: slice) -> CSRArrays:
        """Return a view of consecutive rows."""
        indptr, indices, data = self.arrays
        if len(indptr):
            return self.arrays.slice_rows(rows)
        row_length = len(indices) // self.row_count
        return CSRArrays(indptr, indices[rows.start * row_length : rows.stop * row_length], data)

    def take_rows(self, row_index: np.ndarray) -> RowMatrix:
        """Return a copy of the rows `row_index`."""
        indptr, indices, data = self.arrays
        if len(indptr):
            return RowMatrix(_take_csr_rows(self.arrays, row_index), len(row_index))
        selected = _take_uniform_rows(indices, len(indices) // self.row_count, row_index)
        return RowMatrix(CSRArrays(indptr, selected, data), len(row_index))


def split_rows(row_count: int) -> list[slice]:
    """Split into chunks of equal size. Their number is one or even, which balances two threads."""
    chunk_count = max(2 * round(row_count / ROWS_PER_CHUNK / 2), 1)
    edges = np.linspace(0, row_count, chunk_count + 1).astype(int).tolist()
    return [slice(start, stop) for start, stop in pairwise(edges)]


@kernel
def _is_uniform(rows: CSRArrays) -> bool:
    indptr, _, data = rows
    for i in range(1, len(indptr)):
        if indptr[i] - indptr[i - 1] != indptr[1]:
            return False
    for value in data:  # noqa: SIM110 (numba has no generator expressions)
        if value != 1.0:
            return False
    return True


@kernel
def _take_uniform_rows(indices: np.ndarray, row_length: int, row_index: np.ndarray) -> np.ndarray:
    """Unlike `np.take`, this does not copy `row_index` to 64 bits."""
    selected = np.empty(len(row_index) * row_length, np.uint32)
    for position, i in enumerate(row_index):
        for entry in range(row_length):
            selected[position * row_length + entry] = indices[np.int64(i) * row_length + entry]
    return selected


@kernel
def _take_csr_rows(rows: CSRArrays, row_index: np.ndarray) -> CSRArrays:
    indptr = np.zeros(len(row_index) + 1, np.uint32)
    for position, i in enumerate(row_index):
        indptr[position + 1] = indptr[position] + (rows.indptr[i + 1] - rows.indptr[i])
    indices = np.empty(indptr[-1], np.uint32)
    data = np.empty(indptr[-1])
    for position, i in enumerate(row_index):
        target = np.int64(indptr[position])
        for entry in range(rows.indptr[i], rows.indptr[i + 1]):
            indices[target] = rows.indices[entry]
            data[target] = rows.data[entry]
            target += 1
    return CSRArrays(indptr, indices, data)
