"""Frames of each library, dicts and lists of dicts."""

from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from pgfm_pymc.encoding.fitting import fit_encoder
from pgfm_pymc.encoding.frames import is_dataframe, to_pandas
from tests.support.encoding import encode_frame, expand_rows, list_nonzero_features

PARIS = ZoneInfo("Europe/Paris")
COLUMNS = {
    "user": [2**60 + 1, 2**60, None, 2**60],
    "c": ["b", None, "a", "b"],
    "x": [0.5, 2.0, None, 1.0],
    "on": [True, False, None, True],
    "g": [["a", "b"], ["b"], None, []],
    "day": [date(2020, 1, 1), date(2020, 2, 3), None, date(2020, 3, 5)],
    "t": [datetime(2020, 1, 1, 5, tzinfo=PARIS), datetime(2020, 7, 1, 9, tzinfo=PARIS), None, None],
    "wait": [timedelta(1), timedelta(3), None, timedelta(0)],
}
RECORDS = [dict(zip(COLUMNS, row)) for row in zip(*COLUMNS.values())]
FRAME = pd.DataFrame(COLUMNS | {"user": pd.array(COLUMNS["user"], "Int64")})
FORMS = {
    "polars": pl.DataFrame(COLUMNS),
    "polars categorical": pl.DataFrame(COLUMNS, schema_overrides={"c": pl.Categorical}),
    "polars enum": pl.DataFrame(COLUMNS, schema_overrides={"c": pl.Enum(["z", "b", "a"])}),
    "arrow": pa.table(COLUMNS),
    "arrow dictionary": pa.table(COLUMNS | {"c": pa.array(COLUMNS["c"]).dictionary_encode()}),
    "arrow-backed pandas": pa.table(COLUMNS).to_pandas(types_mapper=pd.ArrowDtype),
    "nullable pandas": FRAME.convert_dtypes(),
    "reordered pandas": FRAME.set_axis([9, 9, 3, 1]),
    "records": RECORDS,
    "records without None": [{k: v for k, v in record.items() if v is not None} for record in RECORDS],
}


@pytest.mark.parametrize("form", FORMS)
def test_frame_library_does_not_change_the_features(form):
    expected = encode_frame(FRAME)
    assert list_nonzero_features(expected)[0][:2] == [f"user={2**60 + 1}", "c=b"]
    pd.testing.assert_frame_equal(encode_frame(FORMS[form])[expected.columns], expected)
    pd.testing.assert_frame_equal(encode_frame(FRAME, FORMS[form]), expected)
    pd.testing.assert_frame_equal(encode_frame(FRAME, to_pandas(FORMS[form])), expected)


def test_dict_is_one_row_or_a_set_of_columns():
    encoder = fit_encoder(FRAME)
    expected = encode_frame(FRAME).to_numpy()
    for record, row in zip(RECORDS, expected):
        np.testing.assert_array_equal(expand_rows(encoder, encoder.transform(record)), [row])
    np.testing.assert_array_equal(expand_rows(encoder, encoder.transform(COLUMNS)), expected)


def test_unused_columns_are_not_converted():
    unused = {
        "struct": [{"a": "x"}] * 4,
        "array": np.eye(4),
        "object": pl.Series([object()] * 4, dtype=pl.Object),
    }
    assert encode_frame(FRAME, pl.DataFrame(COLUMNS | unused)).equals(encode_frame(FRAME))


def test_float32_levels_with_a_null_match():
    frame = pl.DataFrame({"c": pl.Series([0.1, None, 0.7], dtype=pl.Float32)})
    for train, new in (
        (frame, frame.drop_nulls()),
        (frame.drop_nulls(), frame[[0, 2]]),
        ({"c": [0.1, 0.7]}, frame),
    ):
        features = list_nonzero_features(encode_frame(train, new, categorical="c"))
        assert (features[0], features[-1]) == (["c=0.1"], ["c=0.7"])


@pytest.mark.parametrize("X", [np.eye(2), [[1, 2]], [], sparse.dok_matrix((2, 2)), pd.Series([1]), None])
def test_arrays_are_not_frames(X):
    assert not is_dataframe(X)


@pytest.mark.parametrize("name", ["user ", "USER", "usr", "\ufeffuser"])
def test_absent_column_error_names_the_nearest_match(name):
    with pytest.raises(ValueError, match="lacks the column") as error:
        encode_frame(FRAME, FRAME.rename(columns={"user": name}))
    assert f"is the column {name!r}" in str(error.value)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pl.LazyFrame(COLUMNS), r"X\.collect\(\)"),
        (COLUMNS | {"x": [1.0]}, "equal lengths"),
        ([RECORDS[0], 7], r"X\[1\] must be a dict"),
        (np.eye(8), "must be a DataFrame"),
    ],
)
def test_invalid_input_raises(X, message):
    with pytest.raises(ValueError, match=message):
        fit_encoder(FRAME).transform(X)
