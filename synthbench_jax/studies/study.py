"""`Study`: the results of a simulation study, and the DataFrames and tables derived from them."""

from collections.abc import Mapping, Sequence
from typing import Self

lazy import pandas as pd

from synthbench_jax import validation
from synthbench_jax.io.atomic_write import PathLike
from synthbench_jax.studies.checkpoints import store
from synthbench_jax.studies.design.manifest import Design
from synthbench_jax.studies.reports import dataframes
from synthbench_jax.studies.reports.result_set import ResultSet
from synthbench_jax.studies.results.result_block import ResultBlock, SeriesKey
from synthbench_jax.studies.results.supplied_truth import Truth
lazy from synthbench_jax.studies.reports.ranking import build_ranking
lazy from synthbench_jax.studies.reports.tables import build_table


class Study:
    """The results of a simulation study. Get one from `simulate` or `Study.load`.

    The DataFrames of `summary`, `compare`, `to_pandas`, `failures` and `warnings` all start with
    these identifying columns:

    | Column | Contents |
    | --- | --- |
    | `condition` | The condition's name, or "default" for a single pipeline |
    | One for each factor of a `grid` | The condition's level of that factor |
    | `n_samples` | The number of rows in each dataset |
    | `method` | The method's name |

    A *quantity* is one element of a method's result, such as one coefficient. It is identified by
    its index in the flattened array, so a scalar is quantity 0. If the result is a dict or a
    Series, it is identified by its label. If any label in the study is a string, the indices become
    strings too, such as "0".
    """

    def __init__(
        self, design: Design, blocks: Mapping[SeriesKey, ResultBlock] | None = None
    ) -> None:
        if not isinstance(design, Design) or not blocks:
            raise TypeError(
                "A Study is created by simulate. To open a saved study or a checkpoint, call "
                f"Study.load({validation.format_value(design)})."
            )
        self._design, self._blocks = design, blocks

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Load a saved study, or the results that a checkpoint contains so far.

        This neither requires nor executes the code of the study's methods and DGPs.

        Args:
            path: A zip file from `Study.save`, or a checkpoint directory, to which another process
                may still be writing.

        Returns:
            The study. Each method in each cell has its replicates from 0 up to the first that is
            missing, so `n_ok` can differ between the rows of an unfinished study.
        """
        return cls(*store.load_study(path))

    def save(self, path: PathLike) -> None:
        """Write the results and their design to one zip file, which `Study.load` reads.

        Args:
            path: The file to create or replace. Unzipped, it is a valid checkpoint directory.
        """
        store.save_study(path, self._design, self._blocks)

    def to_pandas(self) -> pd.DataFrame:
        """Return the methods' results for every replicate.

        Returns:
            A DataFrame with one row for each condition, sample size, method, replicate and
            quantity. After the identifying columns of `Study`, it has:

            | Column | Contents |
            | --- | --- |
            | `replicate` | The replicate's index, from 0 |
            | `quantity` | The quantity's index or label |
            | `ok` | False if the method raised or returned any invalid value in this replicate |
            | One for each result name | The value, or NaN if the method raised |

            Each value appears once, in the row of its quantity, and its column is NaN in the rows
            of other results' quantities. A result that has the name of a factor is in the column
            `<name>_result`.
        """
        return dataframes.build_replicate_frame(self._design, self._blocks)

    def summary(self, level: float = 0.95, *, truth: Truth | None = None) -> pd.DataFrame:
        """Compute each performance measure with its Monte Carlo standard error.

        The result names determine the measures, as the arguments of `performance` do. Any other
        result, and `p_value`, has a row for its mean, with the result's name as `measure`. A
        `failure_rate` or `warning_rate` row is present where any replicate failed or warned.

        A measure excludes only the replicates in which a value that it needs is invalid. If no
        replicate remains, it has no row.

        Args:
            level: The confidence level of the intervals that are built from `se`, in (0, 1). A test
                with a `p_value` has the significance level 1 - `level`.
            truth: The truth for the methods that returned an `estimate` but no `truth`. It is a
                number or an `Estimate`, or for several quantities, an array with one number for
                each or a dict or Series by label. A quantity that a dict omits has no truth. It
                may also be a function that returns one of these, whose parameters name factors,
                `n_samples`, `condition` or `method`. `**kwargs` receives all factors. The function
                is called once for each distinct combination of its arguments.

        Returns:
            A DataFrame with one row for each condition, sample size, method, quantity and measure.
            After the identifying columns of `Study`, it has:

            | Column | Contents |
            | --- | --- |
            | `quantity` | The quantity's index or label |
            | `measure` | The measure's name, such as "bias" or "coverage" |
            | `value` | The measure's estimate |
            | `mcse` | The Monte Carlo standard error of `value` |
            | `n_ok` | The number of replicates used. For `failure_rate`, those without a failure |

        Raises:
            TypeError: If `truth` is not numeric.
            ValueError: If `truth` is not finite, applies to no method, has an unknown label or
                parameter, or does not have one number for each quantity.
        """
        return get_results(self).supply_truth(truth).compute_summary(level)

    def compare(
        self, reference: str, level: float = 0.95, *, truth: Truth | None = None
    ) -> pd.DataFrame:
        """Compare each method with a reference method, paired by replicate.

        Each measure uses the replicates in which both methods returned the values that it needs.
        Quantities are matched by label, or by index if both results are arrays of the same length.
        A result that cannot be matched causes a warning, and has no row.

        Args:
            reference: The name of the method that the others are compared with.
            level: The confidence level of the intervals that are built from `se`, in (0, 1). A test
                with a `p_value` has the significance level 1 - `level`.
            truth: The truth for the methods that returned none, as in `summary`.

        Returns:
            A DataFrame with the columns of `summary`, and no rows for `reference`. For a measure
            that is a mean, a rate or the square root of a mean, `value` is the method's minus the
            reference's, and `mcse` is that of the paired difference. Other measures, such as
            `empirical_se`, are omitted. The additional measure `relative_precision` is
            100 (reference's variance / method's variance - 1), in percent.

        Raises:
            ValueError: If `reference` is not a method, or no other method has a comparable result.
        """
        return get_results(self).supply_truth(truth).compute_differences(reference, level)

    def table(
        self,
        measure: str | Sequence[str],
        rows: str | Sequence[str] | None = None,
        columns: str | Sequence[str] | None = None,
        *,
        where: Mapping[str, object] | None = None,
        reference: str | None = None,
        statistic: str = "mean",
        digits: int | None = None,
        level: float = 0.95,
        truth: Truth | None = None,
    ) -> pd.DataFrame:
        """Format measures as a table of "value (mcse)" strings, for a paper.

        A *dimension* is a factor's name, "condition", "n_samples", "method", "quantity" or
        "measure". Values are never averaged, so every dimension that varies must be in `rows` or
        `columns`, or be fixed by `where`.

        Args:
            measure: The name of a measure in `summary`, or a list of names.
            rows: The dimension, or list of dimensions, of the rows. By default, all that vary and
                are not in the columns.
            columns: The dimension, or list of dimensions, of the columns. By default "method",
                preceded by any that vary and are missing from `rows`, if that is given. For several
                measures, "measure" is added unless `rows` or `columns` contains it.
            where: The level, or list of levels, to keep in each of some dimensions, such as
                `{"n_samples": 100, "method": ["ols", "ridge"]}`. By default, all are kept.
            reference: The name of a method. If given, the table shows `compare(reference)` instead
                of `summary()`. The measure "relative_precision" requires it.
            statistic: "mean", or "median" for the median over replicates of a method's own result
                or of `interval_width`. The median cannot be combined with `reference`.
            digits: The number of decimals, from 0 to 17. By default, each measure has enough to
                show two significant digits of its median Monte Carlo standard error.
            level: The confidence level, as in `summary`.
            truth: The truth for the methods that returned none, as in `summary`. If `where` selects
                one quantity, a single number is the truth of that quantity.

        Returns:
            A DataFrame of strings, with "" where a combination has no result. Its `to_latex` method
            escapes special characters unless you pass `escape=False`, and its output requires the
            LaTeX package booktabs.

        Raises:
            ValueError: If a measure, dimension or level does not exist, a dimension is used twice,
                or `rows` and `columns` are both given and omit a dimension that varies.
        """
        results = get_results(self).supply_truth(truth, where, reference)
        if validation.check_choice("statistic", statistic, ("mean", "median")) == "mean":
            selection = results.select_measure_rows(measure, where, reference, level)
        elif reference is None:
            selection = results.select_median_rows(measure, where, level)
        else:
            raise ValueError("statistic='median' cannot be combined with reference=.")
        return build_table(selection, rows, columns, digits)

    def rank_methods(
        self,
        measure: str,
        *,
        by: str | Sequence[str] | None = None,
        where: Mapping[str, object] | None = None,
        higher_is_better: bool | None = None,
        level: float = 0.95,
        truth: Truth | None = None,
    ) -> pd.DataFrame:
        """Rank the methods by the average of a measure over the conditions and sample sizes.

        Every cell has the same weight, and uses the replicates that are valid for all the ranked
        methods. A method with no value in some cell causes a warning, and is listed last with NaN.
        The standard errors allow for the common random numbers of methods and of cells.

        Args:
            measure: The name of a measure in `summary` that is a mean, a rate or the square root of
                a mean. `bias` and the coverages are rejected, since they are best at a target.
            by: A dimension of `table`, or a list of them, whose levels are ranked separately.
                Quantities are always ranked separately.
            where: The levels to keep, as in `table`.
            higher_is_better: The direction of the measure. It may be omitted for the results of
                `wrap_estimator`, and for `rmse`, `mae`, `loss`, `accuracy`, `model_se`,
                `interval_width`, `failure_rate` and `warning_rate`.
            level: The confidence level, as in `summary`.
            truth: The truth for the methods that returned none, as in `table`.

        Returns:
            A DataFrame with one row for each method, best first, within each combination of `by`.
            After a column for each of `by`, it has:

            | Column | Contents |
            | --- | --- |
            | `method` | The method's name |
            | `mean`, `mcse` | The average over the cells, and its Monte Carlo standard error |
            | `mean_rank` | The average of the method's rank in each cell, where 1 is the best |
            | `difference`, `difference_mcse` | `mean` minus the best one, and its paired error |
            | `n_cells`, `n_ok` | The number of cells, and of the replicates used in all of them |

        Raises:
            ValueError: If the measure does not exist, cannot be averaged or has no known direction,
                or a cell has no replicate that is valid for every ranked method.
        """
        results = get_results(self).supply_truth(truth, where)
        return build_ranking(results, measure, by, where, higher_is_better, level)

    @property
    def failures(self) -> pd.DataFrame:
        """The replicates in which a method raised an exception or returned an invalid value.

        The DataFrame has one row for each method and failed replicate. After the identifying
        columns of `Study`, it has:

        | Column | Contents |
        | --- | --- |
        | `replicate` | The replicate's index |
        | `error` | The exception's type and message, or reasons such as "se is negative" |
        | `traceback` | The exception's traceback, or "" for an invalid value |
        """
        rows = (
            (*key, replicate, _escape_surrogates(error), _escape_surrogates(traceback))
            for key, block in self._blocks.items()
            for replicate, (error, traceback) in block.describe_failures().items()
        )
        return dataframes.build_frame(self._design, rows, "replicate", "error", "traceback")

    @property
    def warnings(self) -> pd.DataFrame:
        """The warnings that host methods issued, which are recorded instead of printed.

        The DataFrame has one row for each distinct warning in each call of a method. Deprecation,
        future, import and resource warnings are omitted. After the identifying columns of `Study`,
        it has:

        | Column | Contents |
        | --- | --- |
        | `replicate` | The replicate's index |
        | `category` | The name of the warning's class |
        | `message` | The warning's text |
        """
        rows = (
            (*key, replicate, category, _escape_surrogates(message))
            for key, block in self._blocks.items()
            for replicate, warnings in block.warnings.items()
            for category, message in warnings
        )
        return dataframes.build_frame(self._design, rows, "replicate", "category", "message")

    def __repr__(self) -> str:
        conditions, sizes, methods = (
            validation.format_value(list(dict.fromkeys(values)))
            for values in zip(*self._blocks, strict=True)
        )
        blocks = self._blocks.values()
        counts = sorted({len(block.replicate_range) for block in blocks})
        replicate_count = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
        failure_count = sum((~block.compute_ok_mask()).sum() for block in blocks)
        warning_count = sum(len(block.warnings) for block in blocks)
        return (
            f"Study(conditions={conditions}, n_samples={sizes}, methods={methods}, "
            f"n_replicates={replicate_count}, failures={failure_count}, warnings={warning_count})"
        )


def get_results(study: Study) -> ResultSet:
    """Return the results of `study`, for a report."""
    return ResultSet(study._design, study._blocks)


def _escape_surrogates(text: str) -> str:
    """Escape lone surrogates, as in an undecodable file name, which pandas cannot store as text."""
    return text.encode(errors="backslashreplace").decode()
