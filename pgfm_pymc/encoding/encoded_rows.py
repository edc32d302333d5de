"""The sparse matrix that the model sees, and the interface of the encoders that produce it."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd
from scipy import sparse

MAX_INDEX = np.iinfo(np.int32).max
MAX_MAGNITUDE = 1e30


class Entries(NamedTuple):
    """The non-zero entries of one column encoder. Indices past its own features refer to `unseen` levels."""

    rows: np.ndarray
    indices: np.ndarray
    values: np.ndarray
    unseen: list[str]


@dataclass(frozen=True)
class EncodedRows:
    """Encoded rows: canonical float64 CSR with int32 indices.

    Levels that the encoder has never seen take extra columns after its own features. Each has a
    sibling, a known feature of the same column, and a uint64 key that depends only on level and column.

    `relations` is square, with a row and a column for each column of `matrix`. Row j holds the features that
    level j determines, so the model sees `matrix + matrix @ relations`. Such a level has the value 1 in
    `matrix`. Each determined feature belongs to the levels of one id column, and never occurs in `matrix`.
    Only the levels that occur in `matrix` are guaranteed to have their rows.
    """

    matrix: sparse.csr_matrix
    unseen_siblings: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))
    unseen_keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    relations: sparse.csr_matrix | None = None

    def take(self, rows: slice | np.ndarray) -> Self:
        return replace(self, matrix=self.matrix[rows])


class Encoder(Protocol):
    """Converts user input to `EncodedRows`, in the same way for training and for prediction."""

    @property
    def group_index(self) -> np.ndarray:
        """The index of each feature's prior group, as int32."""

    @property
    def group_names(self) -> list[Any]:
        """A label for each group: all strings or all integers."""

    @property
    def feature_names(self) -> Any:
        """A label for each feature, for ArviZ."""

    @property
    def relation_matrix(self) -> sparse.csr_matrix | None:
        """`EncodedRows.relations` for all known levels."""

    def transform(self, X: Any) -> EncodedRows:
        """Encode rows."""

    def describe_columns(self) -> pd.DataFrame:
        """Return how each column is read: its `reading`, `feature_count` and prior `groups`."""


def to_canonical_csr(X: Any, argument: str = "X", allow_nan: bool = False) -> sparse.csr_matrix:
    """Copy an array or sparse matrix to float64 CSR, sorted and without duplicates or explicit zeros.

    All entries must be finite, except that `allow_nan` admits NaN in a dense array.
    """
    if sparse.issparse(X):
        allow_nan = False
    else:
        X = _to_numeric_array(X, argument)
    if X.ndim != 2:
        raise ValueError(
            f"{argument} must have two dimensions (rows, columns), but has shape {X.shape}. Reshape your data: "
            "X.reshape(1, -1) is one row, and X.reshape(-1, 1) is one column."
        )
    if X.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {argument} must hold real numbers.")
    check_index_range(max(*X.shape, X.size), argument)
    # Cast first: duplicate entries of a narrow integer type would overflow when summed.
    matrix = sparse.csr_matrix(X.astype(np.float64, copy=sparse.issparse(X)))
    matrix.check_format()
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    matrix.indices = matrix.indices.astype(np.int32, copy=False)
    matrix.indptr = matrix.indptr.astype(np.int32, copy=False)
    hint = "Replace NaN and inf, or pass a DataFrame, which may have missing values."
    is_valid = ~np.isinf(matrix.data) if allow_nan else np.isfinite(matrix.data)
    _check_entries(matrix, is_valid, argument, hint)
    return matrix


def check_index_range(count: int, argument: str = "X") -> None:
    """Raise ValueError if a count of rows, columns or entries overflows int32."""
    if count > MAX_INDEX:
        raise ValueError(
            f"{argument} may have at most {MAX_INDEX:,} rows, columns and non-zero entries; got {count:,}."
        )


def check_magnitude(matrix: sparse.csr_matrix, argument: str = "X") -> None:
    """Raise ValueError for entries whose products would overflow."""
    hint = f"After any scaling, values must be within {MAX_MAGNITUDE:g} of zero."
    _check_entries(matrix, np.abs(matrix.data) <= MAX_MAGNITUDE, argument, hint)


def _check_entries(matrix: sparse.csr_matrix, is_valid: np.ndarray, argument: str, hint: str) -> None:
    """Raise ValueError with the row and column of the first entry for which `is_valid` is false."""
    if not is_valid.all():
        entry = int(is_valid.argmin())
        row = np.searchsorted(matrix.indptr, entry, side="right") - 1
        raise ValueError(
            f"{argument} has {matrix.data[entry]} at row {row}, column {matrix.indices[entry]}. {hint}"
        )


def _to_numeric_array(X: Any, argument: str) -> np.ndarray:
    try:
        array = np.ma.filled(X.astype(np.float64), np.nan) if np.ma.is_masked(X) else np.asarray(X)
        return array if array.dtype.kind in "biufc" else array.astype(np.float64)
    except ValueError as error:
        raise ValueError(
            f"{argument} must be a table of numbers: {error}. For strings and categories, pass a DataFrame."
        ) from None
