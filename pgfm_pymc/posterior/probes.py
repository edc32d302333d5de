"""The probe rows on which convergence of the predictions is judged: training rows, and recombinations of them.

Chains can agree on all training rows and disagree on other combinations of the same levels, for example
between two markets that share no user or item. The recombined rows detect that.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from pgfm_pymc.design.linear_predictor import absorb_relations, compute_eta
from pgfm_pymc.numerics.jit import kernel
from pgfm_pymc.numerics.simd import get_padded_rank
from pgfm_pymc.numerics.sparse import CSRArrays, get_csr_arrays

PROBE_COUNT = 100  # of each kind
RECOMBINATION_SAMPLE_SIZE = 4096
MAX_KEY_GROUP_COUNT = 16
MIN_DEPENDENCY_PAIR_COUNT = 20


def select_probe_rows(row_count: int) -> np.ndarray:
    """Return the indices of the training rows that are probes."""
    return np.sort(np.random.default_rng(0).choice(row_count, min(PROBE_COUNT, row_count), replace=False))


def _find_dependent_groups(
    rng: np.random.Generator, sample: sparse.csr_matrix, group_index: np.ndarray
) -> np.ndarray:
    """Return for each group the group that determines it in `sample`, or its own index if none does."""
    feature_count = len(group_index)
    projection = sparse.csr_matrix(
        (rng.uniform(1, 2, feature_count), (np.arange(feature_count), group_index))
    )
    hashes = sample @ projection  # (row, group); equal entries in a group give equal hashes
    group_count = hashes.shape[1]
    level_counts = np.bincount(group_index[np.unique(sample.indices)], minlength=group_count)
    key_groups = np.arange(group_count)
    is_assigned = np.zeros(group_count, bool)
    for key_group in np.argsort(-level_counts, kind="stable")[:MAX_KEY_GROUP_COUNT]:
        if is_assigned[key_group]:
            continue
        is_assigned[key_group] = True
        keys = hashes[:, [key_group]].toarray().ravel()
        order = np.argsort(keys, kind="stable")
        repeats = np.flatnonzero(np.diff(keys[order]) == 0)
        if len(repeats) >= MIN_DEPENDENCY_PAIR_COUNT:
            differences = hashes[order[repeats]] - hashes[order[repeats + 1]]
            is_determined = ~is_assigned & (differences.getnnz(axis=0) == 0)
            key_groups[is_determined] = key_group
            is_assigned |= is_determined
    return key_groups


def _partition_entries(
    rng: np.random.Generator, sample: sparse.csr_matrix, group_index: np.ndarray
) -> np.ndarray:
    """Return a block index for each entry of `sample`. A recombined row takes each block from another row.

    A block is a group with the groups that it determines, so that a user keeps its own age. A design with
    only one group has a block for the first 1 in a row, one for the second, and so on, and one for the rest.
    """
    if group_index.max() > 0:
        return _find_dependent_groups(rng, sample, group_index)[group_index[sample.indices]]
    is_indicator = sample.data == 1
    cumulative_counts = np.append(0, np.cumsum(is_indicator))
    row_starts = np.repeat(cumulative_counts[sample.indptr[:-1]], np.diff(sample.indptr))
    return np.where(is_indicator, cumulative_counts[1:] - row_starts, 0)


def recombine_rows(matrix: sparse.csr_matrix, group_index: np.ndarray) -> sparse.csr_matrix:
    """Return rows whose columns come from different rows of `matrix`; none, if its columns form one block."""
    rng = np.random.default_rng(1)
    sample_size = min(RECOMBINATION_SAMPLE_SIZE, matrix.shape[0])
    sample = matrix[rng.choice(matrix.shape[0], sample_size, replace=False)]
    blocks, block_index = np.unique(_partition_entries(rng, sample, group_index), return_inverse=True)
    if len(blocks) < 2:
        return sample[:0]
    entries = sample.tocoo()
    shifts = rng.permutation(sample_size)[block_index % sample_size]
    rows = (entries.row + shifts) % sample_size
    probe_count = min(PROBE_COUNT, sample_size)
    selected = np.flatnonzero(rows < probe_count)
    # In a design with one group, two blocks can supply the same feature.
    _, distinct = np.unique(rows[selected] * matrix.shape[1] + entries.col[selected], return_index=True)
    selected = selected[distinct]
    coordinates = (rows[selected], entries.col[selected])
    return sparse.csr_matrix((entries.data[selected], coordinates), shape=(probe_count, matrix.shape[1]))


@kernel
def _evaluate_rows(
    rows: CSRArrays, relations: CSRArrays, features: np.ndarray, w0: np.ndarray, w: np.ndarray, V: np.ndarray
) -> np.ndarray:
    """Return eta as (parameter set, row). Column j of `rows` and of `relations` is feature `features[j]`."""
    rank = V.shape[2]
    theta = np.zeros((len(features), 1 + get_padded_rank(rank)))
    eta = np.empty((len(w0), len(rows.indptr) - 1))
    no_factor_sums = np.empty((0, 0))
    for index in range(len(w0)):
        for column, feature in enumerate(features):
            theta[column, 0] = w[index, feature]
            for factor in range(rank):
                theta[column, 1 + factor] = V[index, feature, factor]
        absorb_relations(relations, theta)
        compute_eta(rows, w0[index], theta, eta[index], no_factor_sums)
    return eta


class Probes(NamedTuple):
    """The training probes and then the recombined ones, with columns renumbered to the `features` they use."""

    rows: CSRArrays
    relations: CSRArrays
    features: np.ndarray
    training_count: int

    @classmethod
    def from_design(
        cls, matrix: sparse.csr_matrix, relations: sparse.csr_matrix | None, group_index: np.ndarray
    ) -> Self:
        """Select the probes of a design. The result depends on no seed."""
        training_rows = matrix[select_probe_rows(matrix.shape[0])]
        rows = sparse.vstack([training_rows, recombine_rows(matrix, group_index)], format="csr")
        features = np.unique(rows.indices)
        used_relations = sparse.csr_matrix((0, 0))
        if relations is not None:
            used_relations = relations[features]
            features = np.append(features, np.unique(used_relations.indices))
            used_relations = used_relations[:, features]
        return cls(
            get_csr_arrays(rows[:, features]),
            get_csr_arrays(used_relations),
            features.astype(np.int64),
            training_rows.shape[0],
        )

    def compute_eta(self, w0: np.ndarray, w: np.ndarray, V: np.ndarray | None) -> np.ndarray:
        """Return the FM's output with the axes of `w0`, then the probes. `V` is None at rank 0."""
        set_count = w0.size
        feature_count = w.shape[-1]
        V = np.empty((set_count, feature_count, 0)) if V is None else V.reshape(set_count, feature_count, -1)
        parameters = (w0.reshape(set_count), w.reshape(set_count, feature_count), V)
        contiguous = [np.ascontiguousarray(array, np.float64) for array in parameters]
        return _evaluate_rows(self.rows, self.relations, self.features, *contiguous).reshape(*w0.shape, -1)

    def split_kinds(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Split `eta` (draw, output, probe) into the training and the recombined probes."""
        return eta[..., : self.training_count], eta[..., self.training_count :]
