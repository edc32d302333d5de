"""Finds the columns that a field's level determines, and stores them once for each level."""

import numpy as np
from scipy import sparse

from pgfm_pymc.design.fields import get_row_levels
from pgfm_pymc.numerics.jit import kernel
from pgfm_pymc.numerics.sparse import CSRArrays, get_csr_arrays

MIN_ROWS_PER_LEVEL = 2  # a nearly unique id determines every column, and saves nothing


def extract_relation(
    matrix: sparse.csr_matrix, features: np.ndarray, candidate_index: np.ndarray
) -> tuple[sparse.csr_matrix, sparse.csr_matrix] | None:
    """Move the columns that the field `features` determines out of `matrix`, if there are any.

    Columns with the same non-negative `candidate_index` move together or not at all, and the others stay.
    Return the remaining matrix and the relations, as in `EncodedRows`.
    """
    if candidate_index.max() < 0:
        return None
    rows = get_csr_arrays(matrix)
    row_levels = get_row_levels(rows, features, matrix.shape[1])
    is_determined, first_rows = _find_determined_columns(rows, row_levels, len(features), candidate_index)
    has_rows = first_rows >= 0
    if not is_determined.any() or np.count_nonzero(row_levels >= 0) < MIN_ROWS_PER_LEVEL * has_rows.sum():
        return None
    by_level = keep_columns(matrix[first_rows[has_rows]], is_determined).tocoo()
    shape = (matrix.shape[1], matrix.shape[1])
    relations = sparse.csr_matrix((by_level.data, (features[has_rows][by_level.row], by_level.col)), shape)
    return keep_columns(matrix, ~is_determined), relations


def keep_columns(matrix: sparse.csr_matrix, is_kept: np.ndarray) -> sparse.csr_matrix:
    """Return `matrix` with zeros in the other columns."""
    selected = matrix[:, is_kept]
    indices = np.flatnonzero(is_kept).astype(np.int32)[selected.indices]
    return sparse.csr_matrix((selected.data, indices, selected.indptr), matrix.shape)


@kernel
def _find_determined_columns(
    rows: CSRArrays, row_levels: np.ndarray, level_count: int, candidate_index: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compare each row with the first of its level. Return the determined columns and those first rows."""
    indptr, indices, data = rows
    column_count = len(candidate_index)
    is_remaining = np.zeros(candidate_index.max() + 1, np.bool_)
    for candidate in candidate_index:
        if candidate >= 0:
            is_remaining[candidate] = True
    remaining_count = np.count_nonzero(is_remaining)
    first_rows = np.full(level_count, -1)
    for i, level in enumerate(row_levels):
        reference = reference_stop = np.int64(0)  # a row without a level must have no determined column
        if level >= 0:
            if first_rows[level] < 0:
                first_rows[level] = i
            reference = np.int64(indptr[first_rows[level]])
            reference_stop = np.int64(indptr[first_rows[level] + 1])
        entry, stop = np.int64(indptr[i]), np.int64(indptr[i + 1])
        while reference < reference_stop or entry < stop:
            reference_column = np.int64(indices[reference]) if reference < reference_stop else column_count
            column = np.int64(indices[entry]) if entry < stop else column_count
            if reference_column != column or data[reference] != data[entry]:
                candidate = candidate_index[min(reference_column, column)]
                if candidate >= 0 and is_remaining[candidate]:
                    is_remaining[candidate] = False
                    remaining_count -= 1
            if reference_column <= column:
                reference += 1
            if column <= reference_column:
                entry += 1
        if remaining_count == 0:
            break
    is_determined = np.zeros(column_count, np.bool_)
    for j, candidate in enumerate(candidate_index):
        is_determined[j] = candidate >= 0 and is_remaining[candidate]
    return is_determined, first_rows
