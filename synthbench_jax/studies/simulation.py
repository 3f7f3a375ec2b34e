"""`simulate`: run every method on every replicate of every condition."""

import contextlib
from collections.abc import Collection, Mapping, Sequence

import jax

from synthbench_jax import validation
from synthbench_jax.io.atomic_write import PathLike
from synthbench_jax.jax_utils import mesh_control_flow
from synthbench_jax.progress import create_progress_bar
from synthbench_jax.studies.checkpoints.checkpoint import open_checkpoint
from synthbench_jax.studies.design import stopping_rule
from synthbench_jax.studies.design.plan import Conditions, Plan
from synthbench_jax.studies.execution import multiprocess
from synthbench_jax.studies.execution.worker_pool import WorkerPool
from synthbench_jax.studies.methods.base import Method
from synthbench_jax.studies.results import result_encoding
from synthbench_jax.studies.results.result_block import ResultSeries
from synthbench_jax.studies.scheduler import Scheduler
from synthbench_jax.studies.study import Study


@mesh_control_flow.reset_jax_context()
def simulate(
    pipeline: Conditions,
    methods: Mapping[str, Method],
    n_replicates: int,
    n_samples: int | Sequence[int] | None = None,
    n_features: int | None = None,
    random_state: int = 0,
    checkpoint: PathLike | None = None,
    *,
    n_test: int | None = None,
    target_mcse: Mapping[str, float] | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    rerun: str | Collection[str] = (),
    keep: str | Collection[str] = (),
) -> Study:
    """Run a simulation study, in which every method analyses the same simulated datasets.

    A cell is one condition at one sample size, and a study has at most 1,000,000 of them. Replicate
    i of a cell is the dataset `pipeline.run(n_samples, n_features, random_state, replicate=i)`, so
    conditions and sample sizes also have common random numbers.

    A method returns a dict of numbers or arrays, with the same names and shapes for every
    replicate. The names `estimate`, `se`, `truth`, `df`, `lower`, `upper`, `null` and `p_value`
    have the meanings that they have in `performance`, and any other result is summarised by its
    mean. An invalid value, such as NaN, or an exception in a host method is recorded in
    `Study.failures`, and the study continues.

    Args:
        pipeline: The data-generating conditions: the result of `grid`, a dict from names to
            pipelines or DGPs, or a single `BenchPipeline` or `DGP`, which is named "default".
        methods: The methods, by name. Each is a JAX function `(key, data) -> dict`, which is
            compiled, or any Python function `(seed, data) -> dict` wrapped in `host`. `data` is one
            `Dataset`, and its `params` and `dgp` define the truth.
        n_replicates: The number of replicates in each cell, or the maximum if `target_mcse` is set.
        n_samples: The number of rows in each dataset, or a list of such sizes. It is required
            unless it is a factor of the grid, in which case it must be omitted.
        n_features: The number of features. By default it is the grid's factor of that name, or the
            number that the DGP determines, or else 10.
        random_state: The seed of all datasets, and of the methods' keys and seeds.
        checkpoint: A directory that stores results as they are computed. A later call loads them,
            and computes only the missing conditions, sizes, methods and replicates. By default
            nothing is stored.
        n_test: The number of independent test rows that each method receives as `data.test`. By
            default there are none, unless it is a factor of the grid.
        target_mcse: The largest acceptable Monte Carlo standard error by measure, such as
            `{"coverage": 0.005}`. Each cell stops once all its methods and quantities meet these
            targets, which is first checked after 200 replicates. A warning is logged if a cell
            reaches `n_replicates` first.
        n_jobs: The number of joblib workers for host methods. None follows
            `joblib.parallel_config`, which is serial by default. JAX methods always use every core.
        progress: Whether to display a progress bar. None displays one on a terminal or in a
            notebook.
        rerun: The names of methods or conditions whose results in `checkpoint` are deleted and
            computed again.
        keep: The names of methods or conditions whose results in `checkpoint` remain valid although
            their code has changed.

    Returns:
        A `Study` with the results that this call requested, even if `checkpoint` contains more.

    Raises:
        TypeError: If a JAX method cannot be traced or draws random numbers outside JAX, or a method
            does not return a dict of numbers.
        ValueError: If a method's result names or shapes vary, or a method or condition has changed
            since `checkpoint` stored its results and is in neither `rerun` nor `keep`.
        RuntimeError: If a host method raises `ImportError`, or a method fails on each of its first
            20 replicates in every cell.
        MemoryError: If `target_mcse` is not set and the results cannot fit in memory.

    Examples:
        >>> def estimate_mean(key, data):
        ...     se = data.y.std(ddof=1) / len(data.y) ** 0.5
        ...     return {"estimate": data.y.mean(), "se": se, "truth": 0.0}
        >>> study = sb.simulate(sb.LinearDGP(), {"mean": estimate_mean}, 1000, n_samples=[20, 100])
        >>> study.table(["bias", "coverage"]).shape
        (2, 2)
    """
    plan = Plan.from_arguments(
        pipeline, methods, n_replicates, n_samples, n_features, random_state, n_test
    )
    mcse_targets = stopping_rule.validate_target_mcse(target_mcse)
    rerun, keep = _parse_names("rerun", rerun, plan), _parse_names("keep", keep, plan)
    if conflicts := sorted({*rerun} & {*keep}):
        raise ValueError(f"{conflicts} cannot be in both rerun and keep.")
    series_by_key = {key: ResultSeries(key.method) for key in plan.list_keys()}
    store = None

    with contextlib.ExitStack() as stack:
        workers = stack.enter_context(contextlib.closing(WorkerPool(n_jobs)))

        def load_checkpoint() -> list[result_encoding.ResultRecord]:
            """Open the checkpoint as `store`, and return its records for this plan."""
            nonlocal store
            assert checkpoint is not None
            store = stack.enter_context(open_checkpoint(checkpoint, plan, workers, rerun, keep))
            stored_series = store.stored_series
            keys = [key for key in series_by_key if key in stored_series]
            return [(key, block) for key in keys for block in stored_series[key].blocks]

        if checkpoint is not None:
            for key, block in multiprocess.load_and_broadcast_records(load_checkpoint):
                series_by_key[key].add_block(block)
        total_count = plan.replicate_count * len(series_by_key)
        missing_count = sum(
            len(gap)
            for series in series_by_key.values()
            for gap in series.find_gaps(range(plan.replicate_count))
        )
        is_visible = progress if jax.process_index() == 0 else False
        with create_progress_bar(
            total_count, is_visible, total_count - missing_count, "results"
        ) as bar:
            scheduler = Scheduler(plan, series_by_key, workers, store, bar.update)
            replicate_counts = scheduler.run_all_cells(mcse_targets)

    blocks = {}
    for key in list(series_by_key):  # Popping frees each series once its blocks are concatenated.
        replicate_count = replicate_counts[key.condition, key.n_samples]
        blocks[key] = series_by_key.pop(key).get_block(range(replicate_count))
    return Study(plan.design, blocks)


def _parse_names(parameter_name: str, value: str | Collection[str], plan: Plan) -> list[str]:
    """Return `rerun` or `keep` as a list, in which each name is one method or one condition."""
    names = [value] if isinstance(value, str) else validation.check_list(parameter_name, value)
    allowed = [*plan.design.methods, *plan.design.conditions]
    for name in names:
        if allowed.count(name) > 1:
            raise ValueError(
                f"{parameter_name} names {name!r}, which is both a method and a condition."
            )
        if name not in allowed:
            raise ValueError(
                f"{parameter_name} names {validation.format_value(name)}, which is not a method "
                f"or a condition of this call. {validation.format_suggestion(name, allowed)}"
            )
    return names
