"""The read-only structure of the training rows, as the moves need it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pgfm_pymc.design.column_statistics import compute_group_sums
from pgfm_pymc.design.fields import Field, Relation
from pgfm_pymc.design.row_matrix import RowMatrix, split_rows
from pgfm_pymc.numerics.sparse import CSRArrays, get_csr_arrays

SAMPLE_ROW_COUNT = 2**13
MAX_FREQUENT_FEATURE_COUNT = 256
MAX_FREQUENT_PAIR_COUNT = 5 * 10**7  # of entries that share a row, in the sample of the frequent columns
BOTH_SIDES = 2


class Sides(NamedTuple):
    """The side, 0 or 1, of each feature and of each group. A group may lie on BOTH_SIDES."""

    feature_sides: np.ndarray
    group_sides: np.ndarray


class FrequentColumns(NamedTuple):
    """The features with the most rows, and their expanded columns on a sample of the rows."""

    features: np.ndarray
    row_index: np.ndarray
    rows: CSRArrays


class BufferedColumns(NamedTuple):
    """The features that are updated one at a time with a row buffer."""

    features: np.ndarray
    columns: CSRArrays  # for each of `features`, its rows and its values
    continues_run: np.ndarray  # it shares no row with the previous features of its run


@dataclass(frozen=True)
class Design:
    """The read-only structure of the training rows. The model sees `matrix + matrix @ relations`.

    The passes read `rows` and `pass_relations`, which describe the same matrix with the composite levels.
    """

    matrix: sparse.csr_matrix
    relations: sparse.csr_matrix | None
    group_index: np.ndarray  # the prior group of each feature
    rows: RowMatrix
    pass_relations: sparse.csr_matrix | None
    fields: list[Field]
    composite_fields: list[Field]
    merged_relations: list[Relation]  # of the fields that were merged into composite ones
    buffered: BufferedColumns | None
    empty_features: np.ndarray  # without rows, and outside the fields

    @property
    def row_count(self) -> int:
        """The number of training rows."""
        return self.rows.row_count

    @property
    def feature_count(self) -> int:
        """The number of features, those of relations included."""
        return len(self.group_index)

    @cached_property
    def chunks(self) -> list[slice]:
        """The chunks of the rows in their own order."""
        return split_rows(self.row_count)

    @cached_property
    def group_sizes(self) -> np.ndarray:
        """The number of features in each group."""
        return np.bincount(self.group_index)

    @cached_property
    def relation_arrays(self) -> CSRArrays | None:
        """`pass_relations` for kernels."""
        return None if self.pass_relations is None else get_csr_arrays(self.pass_relations)

    @cached_property
    def id_relations(self) -> list[Relation]:
        """The relations whose levels are features of the model."""
        return [field.relation for field in self.fields if field.relation is not None] + self.merged_relations

    @cached_property
    def composite_level_count(self) -> int:
        """The number of columns of `rows` that follow those of the features."""
        return sum(len(field.features) for field in self.composite_fields)

    @cached_property
    def max_magnitude(self) -> float:
        """The largest absolute value of any entry."""
        arrays = [matrix.data for matrix in (self.matrix, self.relations) if matrix is not None]
        return max(max(data.max(initial=0.0), -data.min(initial=0.0)) for data in arrays)

    @property
    def row_sums(self) -> np.ndarray:
        """For each group, the sum of its columns if that is the same in every row, and otherwise zero."""
        return self._group_structure[0]

    @property
    def is_one_hot(self) -> np.ndarray:
        """For each group, whether every row has exactly one entry in it, with the value one."""
        return self._group_structure[1]

    @cached_property
    def _group_structure(self) -> tuple[np.ndarray, np.ndarray]:
        group_count = len(self.group_sizes)
        row_sums, is_one_hot = compute_group_sums(get_csr_arrays(self.matrix), self.group_index, group_count)
        relations = self.pass_relations
        if self.relations is None or relations is None:
            return row_sums, is_one_hot
        # Only a group that lies wholly in one relation is examined there.
        is_used = np.zeros(self.feature_count, bool)
        is_used[relations.indices] = True
        is_in_relation = np.bincount(self.group_index, is_used) > 0
        row_sums[is_in_relation] = 0.0
        is_one_hot[is_in_relation] = False
        for field in self.fields:
            is_used[field.features] = True
        if self.buffered is not None:
            is_used[self.buffered.features] = True
        used_counts = np.bincount(self.group_index, is_used)
        for field in self.fields + self.composite_fields:
            if field.relation is not None and field.is_complete:
                by_level = get_csr_arrays(relations[field.features[np.diff(field.level_starts) > 0]])
                sums, one_hot = compute_group_sums(by_level, self.group_index, group_count)
                is_inside = used_counts == np.bincount(
                    self.group_index[field.relation.features], minlength=group_count
                )
                row_sums[is_inside] = sums[is_inside]
                is_one_hot[is_inside] = one_hot[is_inside]
        return row_sums, is_one_hot

    @property
    def has_only_fields(self) -> bool:
        """Whether every feature that has rows is a level of a field."""
        return self.buffered is None and self.pass_relations is None and bool(self.fields)

    @cached_property
    def sides(self) -> Sides | None:
        """The sides of a design that consists of two complete fields, each a whole group, and their relations."""
        if len(self.fields) != 2 or self.composite_fields or self.buffered is not None:
            return None
        feature_sides = np.zeros(self.feature_count, np.int64)
        is_on_side = np.zeros((2, len(self.group_sizes)), bool)
        for side, field in enumerate(self.fields):
            if not field.is_complete or self.group_sizes[self.group_index[field.features[0]]] != len(
                field.features
            ):
                return None
            features = (
                field.features
                if field.relation is None
                else np.append(field.features, field.relation.features)
            )
            feature_sides[features] = side
            is_on_side[side, self.group_index[features]] = True
        group_sides = np.where(is_on_side.all(axis=0), BOTH_SIDES, is_on_side[1].astype(np.int64))
        feature_sides[self.empty_features] = is_on_side[1, self.group_index[self.empty_features]]
        return Sides(feature_sides, group_sides)

    @cached_property
    def sample_rows(self) -> tuple[np.ndarray, RowMatrix]:
        """The indices and a copy of a fixed sample of the rows."""
        row_index = _sample_row_index(self.row_count, SAMPLE_ROW_COUNT)
        return row_index, self.rows.take_rows(row_index)

    @cached_property
    def frequent_columns(self) -> FrequentColumns:
        """The columns whose correlations the Hamiltonian move's mass matrix takes into account."""
        sampled = self.matrix[_sample_row_index(self.row_count, 8 * SAMPLE_ROW_COUNT)]
        counts = sampled.getnnz(axis=0).astype(np.float64)
        if self.relations is not None:
            counts += counts @ (self.relations != 0)
        features = np.sort(np.argsort(-counts, kind="stable")[:MAX_FREQUENT_FEATURE_COUNT])
        row_length = max(counts[features].sum() / sampled.shape[0], 1.0)
        max_row_count = min(sampled.shape[0], int(2 * MAX_FREQUENT_PAIR_COUNT / row_length**2))
        row_index = _sample_row_index(self.row_count, max_row_count)
        return FrequentColumns(
            features, row_index, get_csr_arrays(self.expand_columns(features, row_index).sorted_indices())
        )

    def expand_columns(
        self, features: np.ndarray, rows: np.ndarray | slice = slice(None)
    ) -> sparse.csr_matrix:
        """Return some rows and columns of the matrix that the model sees."""
        selected = self.matrix[rows]
        if self.relations is None:
            return selected[:, features]
        return selected[:, features] + selected @ self.relations[:, features]


def _sample_row_index(row_count: int, max_count: int) -> np.ndarray:
    if row_count <= max_count:
        return np.arange(row_count, dtype=np.int32)
    return np.sort(np.random.default_rng(0).choice(row_count, max_count, replace=False)).astype(np.int32)
