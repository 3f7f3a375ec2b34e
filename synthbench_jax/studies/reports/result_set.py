"""Compute and select the rows of a study's summaries, for its tables, rankings and plots."""

import dataclasses
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Self

import numpy as np
lazy import pandas as pd

from synthbench_jax import validation
from synthbench_jax.studies.design.manifest import Design
from synthbench_jax.studies.reports import dataframes
from synthbench_jax.studies.reports.row_selection import RowSelection, check_where
from synthbench_jax.studies.results import summaries
from synthbench_jax.studies.results.measures import TRUTH_MEASURES
from synthbench_jax.studies.results.result_block import ResultBlock, SeriesKey
from synthbench_jax.studies.results.supplied_truth import Truth, apply_truth

type Where = Mapping[str, object] | None
"""The level, or list of levels, to keep in each of some dimensions. None keeps all."""


@dataclasses.dataclass(frozen=True)
class ResultSet:
    """The results of a study, with the queries that its reports share.

    Attributes:
        design: The study's conditions, sample sizes and methods.
        blocks: The results of each method in each cell.
    """

    design: Design
    blocks: Mapping[SeriesKey, ResultBlock]

    def supply_truth(
        self,
        truth: Truth | None,
        where: Where = None,
        reference: str | None = None,
        quantity: object = None,
    ) -> Self:
        """Return a copy that has `truth` in the results that a report shows.

        The report shows the results that match `where`, and those of the method `reference` in the
        same cells. `quantity` is the only quantity that it shows, if `where` does not select that.
        """
        if truth is None:
            return self
        selection = self.select_reported_keys(where)
        keys = set(itertools.starmap(SeriesKey, selection.get_row_values(SeriesKey._fields)))
        if isinstance(reference, str):
            keys |= {key._replace(method=reference) for key in keys}
        quantity = (where or {}).get("quantity") if quantity is None else quantity
        quantities = np.ravel(np.array(quantity, object))
        quantity = quantities[0] if len(quantities) == 1 else None
        return type(self)(self.design, apply_truth(truth, self.design, self.blocks, keys, quantity))

    def compute_summary(
        self, level: float, measure_names: Collection[str] | None = None
    ) -> pd.DataFrame:
        """Return the DataFrame of `Study.summary`, restricted to `measure_names` if given."""
        level = _check_level(level)
        return self._build_measure_frame(
            (*key, *row)
            for key, block in self.blocks.items()
            for row in summaries.summarize_block(block, level, measure_names)
        )

    def compute_differences(
        self, reference: str, level: float, requested_measures: Collection[str] = ()
    ) -> pd.DataFrame:
        """Return the DataFrame of `Study.compare`, with rates in `requested_measures` even if 0."""
        level = _check_level(level)
        methods = list(dict.fromkeys(key.method for key in self.blocks))
        validation.check_choice("reference", reference, methods)
        rows = [
            (*key, *row)
            for key, block in self.blocks.items()
            if key.method != reference
            and (reference_block := self.blocks.get(key._replace(method=reference)))
            for row in summaries.compare_blocks(block, reference_block, level, requested_measures)
        ]
        if not rows:
            raise ValueError(
                f"No other method among {validation.format_value(methods)} has a result in common "
                f"with reference={reference!r}. Give their results the same names and quantities."
            )
        return self._build_measure_frame(rows)

    def select_measure_rows(
        self, measure: str | Sequence[str], where: Where, reference: str | None, level: float
    ) -> RowSelection:
        """Return the rows of `Study.summary` that have these measures and match `where`.

        With a `reference`, they are rows of `Study.compare`.
        """
        names = _list_measure_names(measure)
        try:
            return _filter_rows(self._compute_measures(names, reference, level), names, where)
        except ValueError as error:
            truth_measures = [name for name in names if name in TRUTH_MEASURES]
            blocks = self.blocks.items()
            methods = list(dict.fromkeys(key.method for key, x in blocks if x.is_truth_missing()))
            if not truth_measures or not methods:
                raise
            raise ValueError(
                f"{error} The measure {truth_measures[0]!r} needs a truth, and the methods "
                f"{validation.format_value(methods)} returned none. Give it with truth=."
            ) from None

    def select_median_rows(
        self, measure: str | Sequence[str], where: Where, level: float
    ) -> RowSelection:
        """Return rows like those of `select_measure_rows`, with medians instead of means."""
        names, level = _list_measure_names(measure), _check_level(level)
        frame = self._build_measure_frame(
            (*key, *row)
            for key, block in self.blocks.items()
            for row in summaries.summarize_medians(block, level)
        )
        available_names = list(frame.measure.unique())
        if unknown_names := [name for name in names if name not in available_names]:
            raise ValueError(
                f"statistic='median' applies to {validation.format_value(available_names)}, got "
                f"{unknown_names[0]!r}. For the error of an estimate, use the measure "
                "'median_bias' or 'median_absolute_error'."
            )
        return _filter_rows(frame, names, where)

    def select_block(self, where: Mapping[str, object]) -> tuple[SeriesKey, ResultBlock]:
        """Return the key and results of the only condition, size and method that match `where`."""
        selection = self._select_keys(where)
        selection.check_unique_rows([], "Select one level of each with where={...}.")
        key = SeriesKey(*selection.frame[list(SeriesKey._fields)].iloc[0])
        return key, self.blocks[key]

    def select_reported_keys(self, where: Where) -> RowSelection:
        """Return a row for each condition, size and method that a report with `where` shows."""
        where = {} if where is None else check_where(where)
        return self._select_keys(
            {name: levels for name, levels in where.items() if name not in ("quantity", "measure")}
        )

    def _select_keys(self, where: Mapping[str, object]) -> RowSelection:
        """Return a row for each condition, size and method that matches `where`."""
        return RowSelection(dataframes.build_frame(self.design, self.blocks)).filter_rows(where)

    def _compute_measures(
        self, names: list[str], reference: str | None, level: float
    ) -> pd.DataFrame:
        """Return a summary or a comparison that includes those of `names` that exist."""
        if reference is not None:
            return self.compute_differences(reference, level, names)
        if "relative_precision" in names:
            raise ValueError("relative_precision compares two methods, so pass reference=.")
        frame = self.compute_summary(level, names)
        # With the whole summary, the error for an unknown name lists every available measure.
        return self.compute_summary(level) if set(names) - set(frame.measure) else frame

    def _build_measure_frame(self, rows: Iterable[tuple[object, ...]]) -> pd.DataFrame:
        """Return a DataFrame with the columns of a summary, from (*series key, *summary row)."""
        frame = dataframes.build_frame(self.design, rows, *summaries.SummaryRow._fields)
        return dataframes.unify_quantity_dtype(frame, self.blocks)


def _check_level(level: float) -> float:
    """Return the confidence level, or raise unless it is strictly between 0 and 1."""
    return validation.check_real("level", level, 0, 1, strict=True)


def _list_measure_names(measure: str | Sequence[str]) -> list[str]:
    """Return the argument `measure` as a list of names."""
    return [measure] if isinstance(measure, str) else validation.check_list("measure", measure)


def _filter_rows(frame: pd.DataFrame, names: list[str], where: Where) -> RowSelection:
    """Return the rows of a summary that have the measures `names` and match `where`."""
    selection = RowSelection(frame).filter_rows({"measure": names})
    selection = selection.filter_rows({} if where is None else where)
    if "measure" in (where or ()):
        return selection
    # Filtering again raises an error if `where` has removed all rows of a measure.
    return selection.filter_rows({"measure": names})
