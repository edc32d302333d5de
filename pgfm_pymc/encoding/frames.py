"""One view of pandas, polars and Arrow frames, dicts and lists of dicts, which converts columns on demand."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from narwhals.dependencies import is_into_dataframe, is_polars_lazyframe
from scipy import sparse

from pgfm_pymc.utils.series import convert_series, create_object_series, normalize_series


def is_dataframe(X: object) -> bool:
    """Return whether `X` has named columns: a frame of any library, a dict, or a list of dicts."""
    if isinstance(X, pd.DataFrame):
        return True
    if isinstance(X, np.ndarray) or sparse.issparse(X):  # a DOK matrix is also a dict
        return False
    if isinstance(X, list | tuple):
        return len(X) > 0 and isinstance(X[0], Mapping)
    return isinstance(X, Mapping) or is_into_dataframe(X) or is_polars_lazyframe(X)


def to_pandas(X: Any, argument: str = "X") -> pd.DataFrame:
    """Return `X` as a pandas frame with distinct string column names."""
    frame = Frame(X, argument)
    if isinstance(X, pd.DataFrame):
        return X if X.columns.tolist() == frame.names else X.set_axis(frame.names, axis=1)
    converted = {name: _infer_dtype(frame.get_column(name)) for name in frame.names}
    return pd.DataFrame(converted, index=pd.RangeIndex(frame.row_count), copy=False)


def _infer_dtype(values: pd.Series) -> pd.Series:
    if values.dtype == object and pd.api.types.infer_dtype(values) == "integer" and values.hasnans:
        return pd.Series(pd.array(values.tolist()))  # infer_objects would round large ids to floats
    return values.infer_objects()


class Frame:
    """The columns of `X` by string name. `argument` names `X` in error messages.

    A dict with a scalar value is one row, whose lists are tag cells. Any other dict maps names to columns.
    """

    def __init__(self, X: Any, argument: str = "X") -> None:
        if not is_dataframe(X):
            raise ValueError(
                f"{argument} must be a DataFrame, a dict or a list of dicts, whose columns are matched by "
                f"name; got {type(X).__name__}."
            )
        if is_polars_lazyframe(X):
            raise ValueError(f"{argument} is a LazyFrame. Pass {argument}.collect().")
        self.argument = argument
        self._read_column: Callable[[Any], pd.Series]
        if isinstance(X, Mapping) and not all(map(_is_sequence, X.values())):
            X = [X]
        if isinstance(X, pd.DataFrame):
            keys = X.columns.tolist()
            self.row_count = len(X)
            self._read_column = lambda key: normalize_series(X[key])
        elif isinstance(X, Mapping):
            keys = list(X)
            self.row_count = _get_common_length(X, argument)
            self._read_column = lambda key: _convert_sequence(X[key])
        elif isinstance(X, list | tuple):
            keys = _get_record_keys(X, argument)
            self.row_count = len(X)
            self._read_column = lambda key: create_object_series([record.get(key) for record in X])
        else:
            table = nw.from_native(X, eager_only=True)
            keys = table.columns
            self.row_count = len(table)
            self._read_column = lambda key: convert_series(table.get_column(key))
        self.names = [str(key) for key in keys]
        self._keys = dict(zip(self.names, keys))
        if len(self._keys) < len(keys):
            duplicate = Counter(self.names).most_common(1)[0][0]
            raise ValueError(f"{argument} has more than one column named {duplicate!r}.")

    def __contains__(self, name: str) -> bool:
        return name in self._keys

    def get_column(self, name: str) -> pd.Series:
        return self._read_column(self._keys[name])

    def require_columns(self, names: Collection[str]) -> None:
        """Raise ValueError if any of `names` is absent."""
        absent = [name for name in names if name not in self._keys][:20]
        if absent:
            hint = suggest_names(absent, [name for name in self.names if name not in names])
            raise ValueError(
                f"{self.argument} lacks the column(s) {absent}, on which the model was fitted.{hint}"
            )


def suggest_names(absent: Iterable[str], candidates: Iterable[str]) -> str:
    """Return a sentence for each name in `absent` that resembles one of `candidates`."""
    by_folded_name = {name.strip().casefold(): name for name in candidates}
    sentences = []
    for name in absent:
        for match in get_close_matches(name.strip().casefold(), by_folded_name, n=1, cutoff=0.75):
            sentences.append(f" The nearest match for {name!r} is the column {by_folded_name[match]!r}.")
    return "".join(sentences)


def _is_sequence(value: object) -> bool:
    return pd.api.types.is_list_like(value, allow_sets=False) and not isinstance(value, Mapping)


def _convert_sequence(values: Any) -> pd.Series:
    if isinstance(values, list | tuple) or np.ndim(values) > 1:
        return create_object_series(values)
    return normalize_series(pd.Series(values, copy=False).reset_index(drop=True))


def _get_common_length(columns: Mapping[Any, Any], argument: str) -> int:
    lengths = {name: len(values) for name, values in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The columns of {argument} must have equal lengths; got {lengths}.")
    return max(lengths.values(), default=0)


def _get_record_keys(records: Sequence[Any], argument: str) -> list[Any]:
    keys: dict[Any, Any] = {}
    for index, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise ValueError(f"{argument}[{index}] must be a dict, like {argument}[0]; got {record!r:.50}.")
        keys.update(record)
    return list(keys)
