"""The encoder for arrays and sparse matrices: prior groups and column scaling."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from pgfm_pymc.encoding.encoded_rows import EncodedRows, check_magnitude, to_canonical_csr
from pgfm_pymc.utils.validation import check_sample_weight

MIN_RELATIVE_SPREAD = 1e-14  # a column that varies by less is constant up to rounding error


@dataclass(frozen=True)
class ArrayEncoder:
    """Maps column j to (x - center[j]) / scale[j].

    Attributes
    ----------
    fill_values
        If set, a NaN in column j of a dense array is replaced with `fill_values[j]`, its training mean.
    nan_columns
        The columns that had NaN in training. Each has an indicator feature, after those of all columns.
    """

    group_index: np.ndarray
    group_names: list[Any]
    center: np.ndarray
    scale: np.ndarray
    fill_values: np.ndarray | None = None
    nan_columns: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    relation_matrix = None

    @classmethod
    def fit(
        cls, X: Any, groups: Any = None, scale: bool = True, allow_nan: bool = False, weights: Any = None
    ) -> Self:
        matrix = to_canonical_csr(X, allow_nan=allow_nan)
        row_count, width = matrix.shape
        if row_count == 0 or width == 0:
            raise ValueError(
                f"X has {row_count} rows and {width} feature(s) (shape={matrix.shape}) while a minimum of 1 is "
                "required."
            )
        group_index, group_names = _factorize_groups(groups, width)
        encoder = cls(group_index, group_names, np.zeros(width), np.ones(width))
        weights = check_sample_weight(weights, row_count)
        if weights is not None:
            matrix = matrix[weights > 0]
            weights = weights[weights > 0]
        if allow_nan:
            means, nan_columns = _impute_means(matrix, weights)
            group_index = np.append(group_index, group_index[nan_columns])
            encoder = replace(encoder, group_index=group_index, fill_values=means, nan_columns=nan_columns)
        if not scale:
            return encoder
        center, spread = compute_column_scaling(matrix, weights)
        return replace(encoder, center=center, scale=spread)

    @property
    def column_count(self) -> int:
        return len(self.center)

    @property
    def feature_names(self) -> range:
        return range(len(self.group_index))

    def transform(self, X: Any) -> EncodedRows:
        matrix = to_canonical_csr(X, allow_nan=self.fill_values is not None)
        if matrix.shape[1] != self.column_count:
            raise ValueError(
                f"X has {matrix.shape[1]} features, but the model is expecting {self.column_count} features "
                "as input."
            )
        indicators = None
        if len(self.nan_columns):
            indicators = matrix[:, self.nan_columns]
            indicators.data = np.isnan(indicators.data).astype(np.float64)
        if self.fill_values is not None:
            is_nan = np.isnan(matrix.data)
            matrix.data[is_nan] = self.fill_values[matrix.indices[is_nan]]
        if self.center.any():
            ones = sparse.csr_matrix(np.ones((matrix.shape[0], 1)))
            matrix = matrix - ones @ sparse.csr_matrix(self.center)
        matrix.data /= self.scale[matrix.indices]
        if indicators is not None:
            matrix = sparse.hstack([matrix, indicators], format="csr")
        matrix.eliminate_zeros()
        matrix.sort_indices()
        check_magnitude(matrix)
        return EncodedRows(matrix)

    def describe_columns(self) -> pd.DataFrame:
        """Describe each prior group in one row, since the columns of an array have no names."""
        return pd.DataFrame(
            {
                "reading": "number",
                "feature_count": np.bincount(self.group_index),
                "groups": list(map(str, self.group_names)),
            },
            pd.Index(self.group_names, name="column"),
        )


def compute_column_scaling(
    matrix: sparse.csr_matrix, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return a center and a scale for each column of `matrix`, whose rows have the positive `weights`.

    An indicator (one non-zero value) becomes 0/1. Any other column that is mostly non-zero is standardized,
    which at most doubles its storage. The rest keep their zeros, and their non-zeros get mean square one.
    """
    columns, data = matrix.indices, matrix.data
    width = matrix.shape[1]
    row_count = matrix.shape[0] if weights is None else weights.sum()
    entry_weights = None if weights is None else np.repeat(weights, np.diff(matrix.indptr))

    def sum_columns(values: np.ndarray) -> np.ndarray:
        return np.bincount(columns, values if entry_weights is None else values * entry_weights, width)

    counts = np.bincount(columns, entry_weights, width)
    low = np.full(width, np.inf)
    high = np.full(width, -np.inf)
    np.minimum.at(low, columns, data)
    np.maximum.at(high, columns, data)
    varies = low < high
    indicator_scale = np.where(low == high, high, 1.0)
    if not varies.any():
        return np.zeros(width), indicator_scale

    # Dividing by the largest magnitude keeps the squares from overflowing or underflowing.
    magnitude = np.where(varies, np.maximum(-low, high), np.abs(indicator_scale))
    values = data / magnitude[columns]
    is_dense = varies & (2 * counts > row_count)
    mean = np.where(is_dense, sum_columns(values) / row_count, 0.0)
    values -= mean[columns]
    values *= values
    sum_of_squares = sum_columns(values) + np.maximum(row_count - counts, 0) * mean**2
    spread = np.sqrt(sum_of_squares / np.where(is_dense, row_count, np.where(counts > 0, counts, 1)))
    has_spread = varies & (spread > MIN_RELATIVE_SPREAD)
    center = np.where(has_spread, mean * magnitude, 0.0)
    return center, np.select([has_spread, varies], [spread * magnitude, magnitude], indicator_scale)


def _impute_means(matrix: sparse.csr_matrix, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Replace NaN in `matrix` with its column's mean, in place. Return the means and the columns with NaN."""
    weights = np.ones(matrix.shape[0]) if weights is None else weights
    nan_entries = np.flatnonzero(np.isnan(matrix.data))
    nan_columns = matrix.indices[nan_entries]
    nan_rows = np.searchsorted(matrix.indptr, nan_entries, side="right") - 1
    totals = weights.sum() - np.bincount(nan_columns, weights[nan_rows], matrix.shape[1])
    matrix.data[nan_entries] = 0.0
    means = weights @ matrix / np.where(totals > 0, totals, 1)
    matrix.data[nan_entries] = means[nan_columns]
    matrix.eliminate_zeros()
    return means, np.unique(nan_columns)


def _factorize_groups(labels: Any, width: int) -> tuple[np.ndarray, list[Any]]:
    if labels is None:
        return np.zeros(width, np.int32), ["all"]
    if np.ndim(labels) != 1 or len(labels) != width:
        raise ValueError(
            f"groups needs one label for each of X's {width} columns, but has shape {np.shape(labels)}. "
            "To create labels from group sizes, use np.repeat(names, sizes)."
        )
    index, names = pd.factorize(pd.Series(labels))
    if index.min() < 0:
        raise ValueError(f"groups has no label for column {index.argmin()}.")
    if names.dtype.kind not in "iu":
        names = names.map(str)
        if not names.is_unique:
            raise ValueError(f"groups has different labels with the same text: {names.tolist()[:10]}.")
    return index.astype(np.int32), names.tolist()
