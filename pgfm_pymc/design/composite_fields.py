"""Merges small fields into composite fields, so that one pass over shorter rows serves all of them.

A composite level is a combination of levels that occurs in the rows. Its relation holds those levels and what they
determine. It is not a feature of the model: its own block is zero, and its index follows those of the features.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pgfm_pymc.design.fields import Relation, get_row_levels, select_relation
from pgfm_pymc.design.relation_detection import keep_columns
from pgfm_pymc.numerics.sparse import get_csr_arrays

MIN_ROWS_PER_LEVEL = 32  # with fewer, the levels cost more time than the passes that they replace
MAX_LEVEL_COUNT = 2**13  # so that their blocks stay in the processor's cache


class MergedRows(NamedTuple):
    """Rows in which composite levels replace the features that they determine."""

    matrix: sparse.csr_matrix
    relations: sparse.csr_matrix | None  # with a further row for each composite level
    composite_levels: list[np.ndarray]  # the columns of each composite field
    merged_relations: list[Relation]  # of the merged fields


class _Combination(NamedTuple):
    fields: list[np.ndarray]
    row_levels: np.ndarray


def _combine_fields(matrix: sparse.csr_matrix, fields: list[np.ndarray]) -> list[_Combination]:
    """Add the fields to a combination in order of size, and start another when it would have too many levels."""
    max_level_count = min(matrix.shape[0] // MIN_ROWS_PER_LEVEL, MAX_LEVEL_COUNT)
    combinations: list[_Combination] = []
    for features in sorted(fields, key=len):
        row_levels = 1 + get_row_levels(get_csr_arrays(matrix), features, matrix.shape[1])
        if combinations:
            previous = combinations[-1]
            joint_levels, distinct = pd.factorize(previous.row_levels * (1 + len(features)) + row_levels)
            if len(distinct) <= max_level_count:
                combinations[-1] = _Combination([*previous.fields, features], joint_levels.astype(np.int32))
                continue
        combinations.append(_Combination([features], row_levels))
    return [combination for combination in combinations if len(combination.fields) > 1]


def merge_fields(
    matrix: sparse.csr_matrix, relations: sparse.csr_matrix | None, fields: list[np.ndarray]
) -> MergedRows:
    """Merge those of `fields` that have few combinations."""
    row_count, feature_count = matrix.shape
    combinations = _combine_fields(matrix, fields) if len(fields) > 1 else []
    if not combinations:
        return MergedRows(matrix, relations, [], [])
    if relations is None:
        relations = sparse.csr_matrix((feature_count, feature_count))

    is_merged = np.zeros(feature_count, bool)
    indptr = np.arange(row_count + 1, dtype=np.int32)
    indicators, composite_relations, composite_levels, member_relations = [], [], [], []
    column_count = feature_count
    for members, row_levels in combinations:
        level_count = row_levels.max() + 1
        indicators.append(sparse.csr_matrix((np.ones(row_count), row_levels, indptr)))
        composite_levels.append(np.arange(column_count, column_count + level_count))
        column_count += level_count
        example_rows = np.empty(level_count, np.int32)
        example_rows[row_levels] = indptr[:-1]
        is_member = np.isin(np.arange(feature_count), np.concatenate(members))
        is_merged |= is_member
        member_levels = keep_columns(matrix[example_rows], is_member)
        composite_relations.append(member_levels + member_levels @ relations)
        member_relations += [select_relation(relations, features) for features in members]
    other_relations = keep_columns(relations.T.tocsr(), ~is_merged).T.tocsr()
    return MergedRows(
        sparse.hstack([keep_columns(matrix, ~is_merged), *indicators], format="csr"),
        sparse.vstack([other_relations, *composite_relations], format="csr").sorted_indices(),
        composite_levels,
        [relation for relation in member_relations if relation is not None],
    )
