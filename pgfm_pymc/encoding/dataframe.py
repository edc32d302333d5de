"""The encoder for frames, which matches columns by name and joins the features of their encoders."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import blake2b
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from pgfm_pymc.encoding.assembly import UnseenLevel, assemble_matrix, compute_views
from pgfm_pymc.encoding.categorical import CategoricalEncoder
from pgfm_pymc.encoding.encoded_rows import EncodedRows
from pgfm_pymc.encoding.frames import Frame
from pgfm_pymc.encoding.numeric import NumericEncoder
from pgfm_pymc.encoding.relations import (
    IMPLICIT_READING,
    FeatureBlock,
    Relation,
    RelationRows,
    build_relation_matrix,
    collect_sets,
)
from pgfm_pymc.encoding.spelling import MISSING
from pgfm_pymc.encoding.type_inference import ColumnEncoder
from pgfm_pymc.encoding.value_grids import ValueGrid, build_value_grids

NUMERIC_GROUP = "numeric"


@dataclass(frozen=True)
class DataFrameEncoder:
    """Encodes frames. The features of `parts` come first, then those of `relations`.

    Attributes
    ----------
    parts
        The column encoders. Numbers share one prior group, and every other part has its own.
    timezones
        The time zone of each timezone-aware date column.
    input_columns
        All columns of the training frame, including ignored ones.
    hashes_exact_text
        The key of an unseen level depends on its exact spelling, as in schema version 1.
    """

    parts: list[ColumnEncoder]
    timezones: dict[str, str]
    input_columns: list[str]
    relations: list[Relation] = field(default_factory=list)
    hashes_exact_text: bool = False

    @cached_property
    def columns(self) -> list[str]:
        """The columns that `transform` needs."""
        return list(dict.fromkeys(part.column for part in self.parts))

    @property
    def id_columns(self) -> list[str]:
        """The columns that have at most one level in each row."""
        return [
            column for column, index in self._level_parts.items() if self.parts[index].reading == "levels"
        ]

    @cached_property
    def starts(self) -> np.ndarray:
        """The index of the first feature of each part and each relation block, then the feature count."""
        return np.cumsum([0] + [block.width for block in self._blocks])

    @cached_property
    def feature_names(self) -> list[str]:
        return [label for block in self._blocks for label in block.labels]

    @cached_property
    def group_index(self) -> np.ndarray:
        return np.repeat(self._groups[0], np.diff(self.starts))

    @property
    def group_names(self) -> list[str]:
        return self._groups[1]

    @cached_property
    def column_names(self) -> list[str]:
        """The names under which explanations report features. The readings of one column share a name."""
        return list(dict.fromkeys(block.name for block in self._blocks))

    @cached_property
    def column_index(self) -> np.ndarray:
        """The index in `column_names` of each feature."""
        indices = pd.Index(self.column_names).get_indexer([block.name for block in self._blocks])
        return np.repeat(indices, np.diff(self.starts))

    @cached_property
    def is_implicit(self) -> np.ndarray:
        """Whether each feature is a member of an implicit set."""
        return np.repeat([block.reading == IMPLICIT_READING for block in self._blocks], np.diff(self.starts))

    @cached_property
    def relation_matrix(self) -> sparse.csr_matrix | None:
        feature_count = int(self.starts[-1])
        return self._select_relations(np.arange(feature_count), []) if self.relations else None

    def get_levels(self, column: str) -> pd.Index:
        """Return the non-missing levels of one of `id_columns`, and the other ids that its side table lists."""
        part = self._get_level_encoder(column)
        extra_ids = [
            text for relation in self.relations if relation.key == column for text in relation.extra_ids
        ]
        levels = [text for text in part.levels + extra_ids if text != MISSING]
        if not part.has_numeric_levels:
            return pd.Index(levels, name=column)
        if set(levels) <= {"True", "False"}:
            return pd.Index([text == "True" for text in levels], name=column)
        return pd.Index(pd.to_numeric(levels), name=column)

    def get_value_grids(self) -> list[ValueGrid]:
        """Return a grid over all features for each column of numbers that has several readings."""
        feature_count = int(self.starts[-1])
        grids = [grid.shift_features(0, feature_count) for grid in build_value_grids(self.parts)]
        for relation, start in zip(self.relations, self._relation_starts):
            grids += [grid.shift_features(start, feature_count) for grid in relation.grids]
        return grids

    def transform(self, X: Any, only: Collection[str] | None = None) -> EncodedRows:
        """Encode rows. With `only`, the features of other columns are zero."""
        row_count, views = self._read_views(X, self.columns if only is None else only)
        matrix, unseen = assemble_matrix(self.parts, views, row_count, int(self.starts[-1]))
        siblings = np.array([self.starts[level.part_index] for level in unseen], np.int32)
        keys = [self._hash_level(level) for level in unseen]
        relations = self._select_relations(_find_used_columns(matrix), unseen) if self.relations else None
        return EncodedRows(matrix, siblings, np.array(keys, np.uint64), relations)

    def add_levels(self, X: Any) -> tuple[Self, np.ndarray]:
        """Return an encoder that also knows the levels of `X`, and the index in it of each current feature.

        A new id gets its row of the side table, if any, and its implicit sets from the rows of `X`.
        """
        views = self._read_views(X, self.columns)[1]
        extended = replace(self, parts=[part.add_levels(view) for part, view in zip(self.parts, views)])
        relations = []
        for relation in self.relations:
            ids = self._get_level_encoder(relation.key)
            extended_ids = extended._get_level_encoder(relation.key)
            if extended_ids is ids:
                relations.append(relation)
            elif relation.member_column is None:
                relations.append(relation.add_table_rows(ids, extended_ids.levels[ids.width :]))
            else:
                sets = collect_sets(
                    extended_ids,
                    views[self._level_parts[relation.key]],
                    extended._get_level_encoder(relation.member_column),
                    views[self._level_parts[relation.member_column]],
                )
                relations.append(relation.add_implicit_rows(sets))
        extended = replace(extended, relations=relations)
        shifts = np.repeat((extended.starts - self.starts)[:-1], np.diff(self.starts))
        return extended, np.arange(len(shifts)) + shifts

    def describe_columns(self) -> pd.DataFrame:
        """Return how each column is read: its `reading`, `feature_count`, prior `groups` and any `relation`."""
        indices_by_column: dict[str, list[int]] = {column: [] for column in self.input_columns}
        for index, block in enumerate(self._blocks):
            indices_by_column.setdefault(block.column, []).append(index)
        rows = {}
        for column, indices in indices_by_column.items():
            blocks = [self._blocks[index] for index in indices]
            groups = dict.fromkeys(self.group_names[group] for group in self._groups[0][indices])
            rows[column] = {
                "reading": " + ".join(block.reading for block in blocks) or "ignored",
                "feature_count": sum(block.width for block in blocks),
                "groups": ", ".join(groups),
            }
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("column")
        if self.relations:
            keys = {block.column: relation.key for relation in self.relations for block in relation.blocks}
            table["relation"] = [keys.get(column, "") for column in rows]
        return table

    @cached_property
    def _blocks(self) -> list[ColumnEncoder | FeatureBlock]:
        return [*self.parts, *(block for relation in self.relations for block in relation.blocks)]

    @cached_property
    def _relation_starts(self) -> list[int]:
        """The index of the first feature of each relation."""
        widths = [relation.matrix.shape[1] for relation in self.relations]
        return np.cumsum([self.starts[len(self.parts)], *widths])[:-1].tolist()

    @cached_property
    def _level_parts(self) -> dict[str, int]:
        """The index in `parts` of the levels or tags of each column that has them."""
        return {
            part.column: index
            for index, part in enumerate(self.parts)
            if isinstance(part, CategoricalEncoder) and not part.view
        }

    @cached_property
    def _groups(self) -> tuple[np.ndarray, list[str]]:
        """The group index of each block, and the distinct names of the groups."""
        keys: list[tuple[object, str]] = []
        for index, part in enumerate(self.parts):
            keys.append((None, NUMERIC_GROUP) if isinstance(part, NumericEncoder) else (index, part.name))
        keys += [(relation.key, block.group) for relation in self.relations for block in relation.blocks]
        indices = {key: index for index, key in enumerate(dict.fromkeys(keys))}
        names: dict[str, None] = {}
        for _, name in indices:
            while name in names:
                name += "_"
            names[name] = None
        return np.array([indices[key] for key in keys], np.int32), list(names)

    def _get_level_encoder(self, column: str) -> CategoricalEncoder:
        part = self.parts[self._level_parts[column]]
        assert isinstance(part, CategoricalEncoder)
        return part

    def _hash_level(self, level: UnseenLevel) -> int:
        spelling = level.text if self.hashes_exact_text else level.identity
        text = f"{self.parts[level.part_index].name}\0{spelling}"
        return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest())

    def _read_views(self, X: Any, names: Collection[str]) -> tuple[int, list[pd.Series | None]]:
        frame = Frame(X)
        frame.require_columns(names)
        columns = {name: frame.get_column(name) for name in names}
        return frame.row_count, compute_views(self.parts, columns, self.timezones)

    def _select_relations(self, used: np.ndarray, unseen: list[UnseenLevel]) -> sparse.csr_matrix:
        """Build `EncodedRows.relations` for the sorted feature indices `used` and the levels `unseen`."""
        feature_count = int(self.starts[-1])
        selections = []
        for relation, start in zip(self.relations, self._relation_starts):
            part_index = self._level_parts[relation.key]
            first, last = np.searchsorted(used, self.starts[part_index : part_index + 2])
            known = used[first:last]
            own = np.flatnonzero([level.part_index == part_index for level in unseen])
            texts = [unseen[index].text for index in own]
            extra_rows = relation.find_extra_rows(self._get_level_encoder(relation.key), texts)
            features = np.concatenate([known, feature_count + own[extra_rows >= 0]])
            rows = np.concatenate([known - self.starts[part_index], extra_rows[extra_rows >= 0]])
            selections.append(RelationRows(relation, start, features, rows))
        return build_relation_matrix(selections, feature_count + len(unseen))


def _find_used_columns(matrix: sparse.csr_matrix) -> np.ndarray:
    is_used = np.zeros(matrix.shape[1], bool)
    is_used[matrix.indices] = True
    return np.flatnonzero(is_used)
