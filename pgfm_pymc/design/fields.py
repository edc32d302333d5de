"""Fields: sets of columns, called levels, of which each row has at most one."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pgfm_pymc.design.row_matrix import RowMatrix, split_rows
from pgfm_pymc.numerics.jit import kernel
from pgfm_pymc.numerics.sparse import CSRArrays, get_csr_arrays


class Relation(NamedTuple):
    """The features that a field's levels determine."""

    features: np.ndarray
    columns: CSRArrays  # for each of `features`, its levels and its values
    level_features: np.ndarray


def select_relation(relations: sparse.csr_matrix | None, level_features: np.ndarray) -> Relation | None:
    """Return what the levels `level_features` determine, or None."""
    if relations is None or relations[level_features].nnz == 0:
        return None
    by_level = relations[level_features].tocsc()
    determined = np.flatnonzero(np.diff(by_level.indptr))
    return Relation(determined, get_csr_arrays(by_level[:, determined]), level_features)


@dataclass(frozen=True)
class Field:
    """A field, with a copy of its rows that is sorted by level."""

    features: np.ndarray  # of the levels
    level_starts: np.ndarray  # each level's first sorted row, and then the number of sorted rows
    row_index: np.ndarray  # of each sorted row in the design
    rows: RowMatrix
    chunks: list[slice]
    is_complete: bool  # every row of the design has a level
    relation: Relation | None
    values: np.ndarray | None  # the level's x in each sorted row, unless all are one
    max_block_row_count: int  # the most rows that the pass sums for one feature's block

    @classmethod
    def from_features(
        cls,
        matrix: sparse.csr_matrix,
        rows: RowMatrix,
        features: np.ndarray,
        relations: sparse.csr_matrix | None = None,
        is_binary: bool = True,
        is_composite: bool = False,
    ) -> Field:
        """Sort `rows`, the `RowMatrix` of `matrix`, by the levels `features`."""
        row_levels = get_row_levels(get_csr_arrays(matrix), features, matrix.shape[1])
        level_starts, row_index = _sort_by_level(row_levels, len(features))
        del row_levels
        block_row_counts = np.diff(level_starts)
        if is_composite:
            assert relations is not None
            block_row_counts = block_row_counts @ (relations[features] != 0)
        values = None if is_binary else matrix[:, features].tocsc().data
        is_complete = len(row_index) == rows.row_count
        chunks = split_rows(len(row_index))
        return cls(
            features,
            level_starts,
            row_index,
            rows.take_rows(row_index),
            chunks,
            is_complete,
            select_relation(relations, features),
            values,
            int(block_row_counts.max()),
        )

    def get_sorted_levels(self) -> np.ndarray:
        """Return the level of each sorted row."""
        return np.repeat(np.arange(len(self.features)), np.diff(self.level_starts))


@kernel
def get_row_levels(rows: CSRArrays, features: np.ndarray, feature_count: int) -> np.ndarray:
    """Return the index in `features` of each row's level, or -1 for a row without one."""
    feature_levels = np.full(feature_count, -1, np.int32)
    for level, j in enumerate(features):
        feature_levels[j] = level
    row_levels = np.full(len(rows.indptr) - 1, -1, np.int32)
    for i in range(len(row_levels)):
        for entry in range(rows.indptr[i], rows.indptr[i + 1]):
            row_levels[i] = max(row_levels[i], feature_levels[rows.indices[entry]])
    return row_levels


@kernel
def _sort_by_level(row_levels: np.ndarray, level_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `level_starts` and `row_index`, by a stable counting sort."""
    level_starts = np.zeros(level_count + 1, np.int64)
    for level in row_levels:
        if level >= 0:
            level_starts[level + 1] += 1
    for level in range(level_count):
        level_starts[level + 1] += level_starts[level]
    next_positions = level_starts.copy()
    row_index = np.empty(level_starts[-1], np.int32)
    for i, level in enumerate(row_levels):
        if level >= 0:
            row_index[next_positions[level]] = i
            next_positions[level] += 1
    return level_starts, row_index
