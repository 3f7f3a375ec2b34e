"""The `synthbench-jax` command, with the subcommands `generate`, `list` and `replay`."""

import argparse
import contextlib
import json
import signal
import sys
import threading
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn, override

import synthbench_jax as sb
from synthbench_jax import validation
from synthbench_jax.generation.request import DatasetRequest, check_replicate_range
from synthbench_jax.io import csv, encoding, parquet
from synthbench_jax.io.atomic_write import open_atomic_writer
from synthbench_jax.metadata import replay_config
from synthbench_jax.pipeline import batch_files, verify_replay
from synthbench_jax.pipeline.pipeline import generate_batches, generate_result
from synthbench_jax.progress import create_progress_bar
from synthbench_jax.suite import check_test_rows

_FILE_SUFFIXES = (".npz", ".parquet", ".csv", ".json")
_ELEMENTS_PER_VERIFIED_BATCH = 2**22


class _ArgumentParser(argparse.ArgumentParser):
    """A parser that reports an error in one line, without the usage text."""

    @override
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"synthbench-jax: error: {message}. See {self.prog} --help.\n")


def _build_parser() -> argparse.ArgumentParser:
    """Build the argument parser. Each subcommand stores the function that runs it in `command`."""
    parser = _ArgumentParser(prog="synthbench-jax", description=sb.__doc__)
    parser.add_argument("--version", action="version", version=sb.__version__)
    subparsers = parser.add_subparsers(required=True, metavar="{generate,list,replay}")
    format_help = ".npz or .parquet; for a single dataset also .csv or .json"

    generate_parser = subparsers.add_parser("generate", help="write datasets to a file")
    generate_parser.set_defaults(command=_run_generate)
    add_argument = generate_parser.add_argument
    add_argument("dgp", nargs="?", help="a DGP's key, as `list` shows it")
    add_argument("--spec", type=Path, metavar="FILE", help="a pipeline as JSON, instead of a DGP")
    add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="an option of the DGP"
    )
    add_argument("--replicates", type=int, metavar="R", help="number of datasets (default: 1)")
    add_argument("--samples", type=int, metavar="N", help="rows per dataset (default: 500)")
    add_argument(
        "--features", type=int, metavar="P", help="number of features (default: the DGP's, or 10)"
    )
    add_argument("--test", type=int, metavar="N", help="test rows per dataset (default: none)")
    add_argument("--seed", type=int, help="random seed (default: 0)")
    add_argument("--start", type=int, default=0, help="index of the first replicate (default: 0)")
    add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help=format_help)

    list_parser = subparsers.add_parser("list", help="list the DGPs, corruptors and suites")
    list_parser.set_defaults(command=_run_list)

    replay_parser = subparsers.add_parser("replay", help="regenerate a file's data from metadata")
    replay_parser.set_defaults(command=_run_replay)
    replay_parser.add_argument("file", type=Path)
    replay_parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help=f"{format_help}. If omitted, the regenerated data is compared with the file's",
    )
    return parser


def _parse_assignment(assignment: str) -> tuple[str, Any]:
    """Parse the `NAME=VALUE` of `--set`. A value that is not JSON is returned as a string."""
    name, separator, text = assignment.partition("=")
    if not separator:
        raise ValueError(f"--set takes NAME=VALUE, got {assignment!r}.")
    json_text = {"True": "true", "False": "false", "None": "null"}.get(text, text)
    try:
        return name, encoding.parse_json(json_text, f"--set {name}")
    except json.JSONDecodeError:
        return name, text


def _load_pipeline_spec(args: argparse.Namespace) -> dict[str, Any]:
    """Return the pipeline spec from `--spec` or the DGP's key, with the `--set` options applied."""
    if (args.dgp is None) == (args.spec is None):
        raise ValueError(f"Pass either --spec FILE or one of the DGPs {sorted(sb.DGP.registry)}.")
    if args.spec:
        spec = encoding.parse_json_object(encoding.read_text(args.spec), args.spec)
    else:
        spec = {"dgp_key": args.dgp}
    if "entries" in spec or args.dgp in sb.BenchSuite.list_suites():
        suite = str(args.spec or args.dgp)
        raise ValueError(
            f"{suite} is a suite, and generate takes one pipeline. Pass --spec a file with one of "
            f"the suite's entries, or run all of them in Python: sb.BenchSuite({suite!r}).run()."
        )
    dgp_kwargs = spec.get("dgp_kwargs") or {}
    if isinstance(dgp_kwargs, dict):  # `from_spec` reports any other type.
        spec["dgp_kwargs"] = {**dgp_kwargs, **dict(map(_parse_assignment, args.set))}
    return spec


def _run_generate(args: argparse.Namespace) -> None:
    """Run the `generate` subcommand. Its flags override the sizes and the seed in the spec."""
    spec = _load_pipeline_spec(args)
    request = DatasetRequest(
        sb.BenchPipeline.from_spec(spec),
        spec.get("n_samples", 500) if args.samples is None else args.samples,
        spec.get("n_features") if args.features is None else args.features,
        spec.get("random_state", 0) if args.seed is None else args.seed,
        spec.get("n_test") if args.test is None else args.test,
    )
    check_test_rows(request)
    _, start = check_replicate_range(1, args.start)
    _write_datasets(args.output, request, args.replicates, start)


def _write_datasets(path: Path, request: DatasetRequest, count: int | None, start: int) -> None:
    """Generate `count` replicates from the index `start`, and write them in the format of `path`.

    If `count` is None, write one dataset. A Parquet file then has no `replicate` column.
    """
    suffix = validation.check_choice("The output's suffix", path.suffix.lower(), _FILE_SUFFIXES)
    if suffix in (".csv", ".json") and count not in (None, 1):
        raise ValueError(f"A {suffix} file stores one dataset, not {count}. Use .npz or .parquet.")
    if suffix == ".npz" or (suffix == ".parquet" and count is not None):
        count = 1 if count is None else count
        batches = generate_batches(request, count, start)
        metadata = replay_config.build_batch_config(request, start, count)
        write_file = batch_files.write_npz if suffix == ".npz" else batch_files.write_parquet
        with contextlib.closing(_report_progress(batches, count)) as tracked_batches:
            write_file(path, (batch.data for batch in tracked_batches), metadata)
    elif suffix == ".json":
        with open_atomic_writer(path) as file:
            file.write(generate_result(request, start).to_json().encode())
    elif suffix == ".csv":
        generate_result(request, start).to_csv(path)
    else:
        generate_result(request, start).to_parquet(path)
    description = "1 dataset" if count in (None, 1) else f"{count:,} datasets"
    print(f"Wrote {description} of {request.n_samples:,} rows to {path}")


def _report_progress(
    batches: Iterator[sb.Replicates], replicate_count: int
) -> Generator[sb.Replicates]:
    """Yield `batches` unchanged, while a progress bar counts up to `replicate_count`."""
    with create_progress_bar(replicate_count) as bar:
        for batch in batches:
            yield batch
            bar.update(len(batch))


def _run_list(_: argparse.Namespace) -> None:
    """Run the `list` subcommand: print each registered component's key and options, and suites."""
    base_classes = {
        "DGPs": sb.DGP,
        "Feature distributions": sb.FeatureLaw,
        "Outcomes": sb.Outcome,
        "Corruptors": sb.BaseCorruptor,
        "Label corruptors": sb.BaseLabelCorruptor,
    }
    for title, base_class in base_classes.items():
        if base_class.registry:
            print(title)
        for key, cls in sorted(base_class.registry.items()):
            unsupported = getattr(cls, "unsupported_options", ())
            options = [name for name in cls.__signature__.parameters if name not in unsupported]
            print(f"  {key:<19}{', '.join(options)}")
    print("Suites, for sb.BenchSuite in Python", *sb.BenchSuite.list_suites(), sep="\n  ")


def _read_replay_input(path: Path) -> tuple[dict[str, Any], sb.BenchResult | None]:
    """Return a file's metadata and its dataset. The dataset is None for a batch or a sidecar."""
    if path.name.endswith(".meta.json"):
        return csv.read_metadata(path), None
    suffix = validation.check_choice("The file's suffix", path.suffix.lower(), _FILE_SUFFIXES)
    if suffix == ".npz":
        return batch_files.read_npz_metadata(path), None
    if suffix == ".parquet":
        metadata = parquet.read_metadata(path)
        return metadata, None if "n_replicates" in metadata else sb.BenchResult.from_parquet(path)
    if suffix == ".csv":
        result = sb.BenchResult.from_csv(path)
    else:
        result = sb.BenchResult.from_json(encoding.read_text(path))
    return result.metadata, result


def _run_replay(args: argparse.Namespace) -> None:
    """Run the `replay` subcommand: regenerate a file's data, then write it or compare the two."""
    path = args.file
    metadata, stored_result = _read_replay_input(path)
    request, start = replay_config.restore_request(
        sb.BenchPipeline.from_metadata(metadata), metadata
    )
    count = metadata.get("n_replicates")
    if args.output:
        _write_datasets(args.output, request, count, start)
        return
    if stored_result is not None:
        value_count = verify_replay.verify_dataset(
            path, stored_result, generate_result(request, start)
        )
    elif count is None:
        raise ValueError(f"{path} has no data to compare with. Pass -o FILE to write the data.")
    else:
        batch_size = max(1, _ELEMENTS_PER_VERIFIED_BATCH // request.element_count)
        batches = _report_progress(generate_batches(request, count, start, batch_size), count)
        value_count = verify_replay.verify_replicates(path, metadata, batches, batch_size)
    print(f"All {value_count:,} values in {path} match its replay")


@contextlib.contextmanager
def _raise_interrupt_on_termination() -> Iterator[None]:
    """Make SIGTERM and SIGHUP raise KeyboardInterrupt, so that temporary files are removed."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # No other may set a handler.
            for name in ("SIGTERM", "SIGHUP"):
                signal_number = getattr(signal, name, None)
                # A signal that is already handled or ignored, as under nohup, must stay so.
                if signal_number and signal.getsignal(signal_number) == signal.SIG_DFL:
                    signal.signal(signal_number, signal.default_int_handler)
                    stack.callback(signal.signal, signal_number, signal.SIG_DFL)
        yield


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line.

    Args:
        argv: The arguments after the program's name. The default is `sys.argv[1:]`.

    Returns:
        The exit status: 0 on success, 1 after an error and 130 after an interrupt.
    """
    args = _build_parser().parse_args(argv)
    try:
        with _raise_interrupt_on_termination():
            args.command(args)
    except KeyboardInterrupt:
        print("synthbench-jax: interrupted", file=sys.stderr)
        return 130
    except (ValueError, TypeError, OSError, MemoryError, ImportError) as error:
        message = validation.truncate_text(" ".join(str(error).split()), 600)
        print("synthbench-jax: error:", message, file=sys.stderr)
        return 1
    return 0
