"""Side tables and implicit sets."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from pgfm_pymc.encoding.fitting import fit_encoder
from pgfm_pymc.encoding.serialization import serialize_encoder
from tests.support.encoding import (
    UNSEEN,
    encode_frame,
    expand_rows,
    fit_reloaded_encoder,
    list_nonzero_features,
)

X = pd.DataFrame({"member": [2, 1, 2, 2, 0], "film": ["a", "b", "b", "b", "c"]})
MEMBERS = pd.DataFrame({"job": ["y", "x", "x", "z"], "age": [30.5, 20.0, None, 50.0]}, pd.Index([2, 0, 1, 7]))
FILMS = pd.DataFrame({"film": ["c", "b", "a"], "genres": [{"war": 0.5}, ["war", "noir"], []]})
OPTIONS = {
    "relations": {"member": MEMBERS, "film": FILMS},
    "implicit_features": {"member": "film", "film": "member"},
}


def test_side_tables_equal_the_joined_frame():
    joined = X.join(MEMBERS, on="member").merge(FILMS, on="film")
    expected = encode_frame(joined, categorical="member", scale=False)
    design = encode_frame(X, relations=OPTIONS["relations"], scale=False)
    pd.testing.assert_frame_equal(design.drop(columns="job=z"), expected)


def test_implicit_sets_have_weight_one_over_the_root_of_their_size():
    design = encode_frame(X, implicit_features=OPTIONS["implicit_features"])
    half = np.sqrt(0.5)
    np.testing.assert_allclose(design.filter(like="member.film_set")[:2], [[half, half, 0], [0, 1, 0]])
    np.testing.assert_allclose(design.filter(like="film.member_set")[:2], [[0, 0, 1], [0, half, half]])


def test_missing_ids_are_not_in_implicit_sets_and_need_no_key():
    frame = pd.DataFrame({"member": [2, 2, None], "film": ["a", None, "a"]})
    design = encode_frame(frame, implicit_features={"member": "film"}, relations={"member": MEMBERS})
    assert design.filter(like="_set").to_dict("list") == {"member.film_set=a": [1, 1, 0]}
    assert list_nonzero_features(design)[2] == ["member=<missing>", "film=a"]


def test_rows_store_only_ids_and_the_relations_of_the_batch():
    encoder = fit_reloaded_encoder(X, **OPTIONS)
    rows = encoder.transform(X[:1])
    assert rows.matrix.nnz == 2
    assert np.flatnonzero(rows.relations.getnnz(axis=1)).tolist() == rows.matrix.indices.tolist()
    assert (encoder.relation_matrix != encoder.transform(X).relations).nnz == 0
    assert encoder.transform(X[:0]).relations.nnz == 0


def test_groups_and_description():
    encoder = fit_reloaded_encoder(X, **OPTIONS)
    assert encoder.columns == ["member", "film"]
    assert encoder.is_implicit.tolist() == ["_set" in name for name in encoder.feature_names]
    assert encoder.group_names[2:] == [
        "job",
        "member.numeric",
        "genres",
        "member.film_set",
        "film.member_set",
    ]
    assert encoder.describe_columns()["relation"].tolist() == [
        "",
        "",
        "member",
        "member",
        "film",
        "member",
        "film",
    ]
    assert encoder.get_levels("member").tolist() == [0, 1, 2, 7]


def test_id_without_training_row_is_unseen_and_has_its_features():
    design = encode_frame(X, {"member": [8, "7"], "film": "c"}, relations={"member": MEMBERS})
    assert list_nonzero_features(design) == [["film=c", UNSEEN], ["film=c", "job=z", "age", UNSEEN]]


def test_take_and_only_keep_the_relations():
    encoder = fit_reloaded_encoder(X, **OPTIONS)
    design = expand_rows(encoder, encoder.transform(X))
    np.testing.assert_array_equal(
        expand_rows(encoder, encoder.transform(X).take([3, 1])), design.iloc[[3, 1]]
    )
    sides = [expand_rows(encoder, encoder.transform(X[[name]], only=[name])) for name in X]
    assert (sides[0] + sides[1]).equals(design)


def test_add_levels_gives_new_ids_their_rows_and_keeps_the_others():
    encoder = fit_reloaded_encoder(X, **OPTIONS)
    new = {"member": [9, 7, 7, 7, 0], "film": ["a", "a", "c", "new", "a"]}
    extended, old_index = encoder.add_levels(new)
    np.testing.assert_array_equal(
        expand_rows(extended, extended.transform(X)).iloc[:, old_index],
        expand_rows(encoder, encoder.transform(X)),
    )
    design = expand_rows(extended, extended.transform(new, only=["member"]))
    assert list_nonzero_features(design)[:2] == [
        ["member=9", "member.film_set=a"],
        ["member=7", "job=z", "age", "member.film_set=a", "member.film_set=c"],
    ]
    assert design["member.film_set=c"][1] == pytest.approx(np.sqrt(0.5))
    assert extended.get_levels("member").tolist() == [0, 1, 2, 9, 7]


@pytest.mark.parametrize(
    "table",
    [
        MEMBERS.rename_axis("member").reset_index(),
        MEMBERS.set_axis(["2", "0", "1", "7"]),
        MEMBERS.set_axis([2.0, 0.0, 1.0, 7.0]),
        pl.from_pandas(MEMBERS.rename_axis("member").reset_index()),
    ],
)
def test_form_of_the_keys_does_not_matter(table):
    assert encode_frame(X, relations={"member": table}).equals(encode_frame(X, relations={"member": MEMBERS}))


@pytest.mark.parametrize("convert", [sparse.csr_array, sparse.coo_matrix, np.asarray])
def test_matrix_rows_belong_to_ids_and_only_large_columns_are_scaled(convert):
    matrix = np.array([[0.5, 10], [0, 20], [0.25, 30], [0, 40]])
    design = encode_frame(X, {"member": [2, 3, 4], "film": "a"}, relations={"member": convert(matrix)})
    expected = np.array([[0.25, 5], [0, 15], [0, 0]]) / [1, matrix[:, 1].std()]
    np.testing.assert_allclose(design.filter(like="member.features"), expected)


def test_column_in_two_side_tables_is_prefixed():
    relations = {"member": MEMBERS[["age"]], "film": FILMS.assign(age=[1.5, 2, 3])}
    names = fit_encoder(X, relations=relations).column_names
    assert names == ["member", "film", "member.age", "genres", "film.age"]


def test_type_arguments_apply_to_side_tables():
    encoder = fit_encoder(X, relations={"member": MEMBERS}, categorical="age")
    assert encoder.describe_columns().loc["age", "reading"] == "levels"


def test_json_stores_an_implicit_value_in_under_two_bytes():
    frame = pd.DataFrame(np.random.default_rng(0).integers(1000, size=(100_000, 2)), columns=["user", "item"])
    encoder = fit_encoder(frame, implicit_features={"user": "item"})
    assert len(serialize_encoder(encoder)) < 2 * encoder.relation_matrix.nnz


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"relations": {"member": MEMBERS.set_axis([2, 0, 1, 1])}}, "2 rows for the duplicate key '1'"),
        ({"relations": {"member": MEMBERS.set_axis([2, 0, 1, None])}}, "missing key at row 3"),
        ({"relations": {"member": MEMBERS[1:]}}, r"missing the keys of 1 id\(s\) in X, such as \['2'\]"),
        ({"relations": {"member": np.eye(2)}}, "missing the keys"),
        ({"relations": {"member": MEMBERS.set_axis(list("abcd"))}}, "do not match the ids"),
        ({"relations": {"member": MEMBERS.assign(film=1)}}, r"both have the column\(s\) \['film'\]"),
        ({"relations": {"member": MEMBERS.reset_index(names="number")}}, r"set_index\('number'\)"),
        ({"relations": {"member": pl.from_pandas(MEMBERS)}}, "in a column 'member'"),
        ({"relations": {"member": MEMBERS[[]]}}, "no feature column"),
        ({"relations": {"member": np.full((3, 1), np.nan)}}, r"relations\['member'\] has nan"),
        ({"relations": {"Member": MEMBERS}}, "is the column 'member'"),
        ({"relations": [MEMBERS]}, "relations must be a dict"),
        ({"relations": {"member": MEMBERS}, "numeric": "member"}, "cannot be in numeric="),
        ({"implicit_features": {"member": "member"}}, "another column"),
        ({"implicit_features": {"member": "movie"}}, "names 'movie'"),
    ],
)
def test_invalid_relation_raises(options, message):
    with pytest.raises(ValueError, match=message):
        fit_encoder(X, **options)
