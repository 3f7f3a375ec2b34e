"""Write and read a batch of replicates as one `.npz` file that opens without pickle.

Every array has the replicates along its first axis. The metadata is stored as a JSON string.
"""

import contextlib
import itertools
import math
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from synthbench_jax.io import content_record, encoding
from synthbench_jax.io.atomic_write import PathLike, open_atomic_writer

type NamedArrays = dict[str, np.ndarray]

_CHECKSUMS_NAME = "checksums"

# zipfile raises the last two if a corrupt header claims a compression method or encryption.
ZIP_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    RuntimeError,
)


class _OpenArray(NamedTuple):
    """An array in a zip archive, with `stream` positioned at its first value."""

    stream: IO[bytes]
    shape: tuple[int, ...]
    dtype: np.dtype
    is_fortran_order: bool


def _add_checksums(batches: Iterable[NamedArrays]) -> Iterator[NamedArrays]:
    """Yield each of the consecutive `batches` with an added array of its replicates' checksums."""
    start = 0
    for batch in batches:
        checksums = content_record.compute_replicate_checksums(batch, start)
        # Stored near the start of the file, the checksums also detect the loss of later arrays.
        first_name = next(iter(batch))
        yield {first_name: batch[first_name], _CHECKSUMS_NAME: checksums, **batch}
        start += len(checksums)


def write_batches(
    path: PathLike, batches: Iterable[NamedArrays], replicate_count: int, metadata: dict[str, Any]
) -> None:
    """Write `batches`, which total `replicate_count` replicates, as one array for each name.

    The batches are streamed, so they need not fit in memory together.
    """
    with open_atomic_writer(path) as file, zipfile.ZipFile(file, "w") as archive:
        with archive.open("metadata.npy", "w", force_zip64=True) as member:
            np.save(member, np.array(encoding.dump_json(metadata)))
        batches = _add_checksums(batches)
        first_batch = next(batches)
        streamed_name, *spooled_names = first_batch
        # A zip file takes one member at a time, so the others go to regions of one spool file.
        # The regions are in reverse order, so that truncation frees each once it is copied.
        region_starts, spool_size = {}, 0
        for name in reversed(spooled_names):
            region_starts[name] = spool_size
            array = first_batch[name]
            spool_size += replicate_count * math.prod(array.shape[1:]) * array.itemsize
        write_offsets = dict(region_starts)
        with tempfile.TemporaryFile(dir=Path(path).resolve().parent) as spool:
            array = first_batch[streamed_name]
            with _create_member(archive, streamed_name, array, replicate_count) as member:
                for batch in itertools.chain([first_batch], batches):
                    member.write(_get_bytes(batch[streamed_name]))
                    for name in spooled_names:
                        spool.seek(write_offsets[name])
                        write_offsets[name] += spool.write(_get_bytes(batch[name]))
            for name in spooled_names:
                spool.seek(region_starts[name])
                with _create_member(archive, name, first_batch[name], replicate_count) as member:
                    shutil.copyfileobj(spool, member, 2**22)
                spool.truncate(region_starts[name])


@contextlib.contextmanager
def _create_member(
    archive: zipfile.ZipFile, name: str, template: np.ndarray, replicate_count: int
) -> Iterator[IO[bytes]]:
    """Open a new `.npy` member of `archive` and write its header, so that values can follow.

    The array has the dtype and shape of `template`, with `replicate_count` as its first axis.
    """
    shape = (replicate_count, *template.shape[1:])
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        header = {"descr": template.dtype.str, "shape": shape, "fortran_order": False}
        np.lib.format.write_array_header_1_0(member, header)
        yield member


def _get_bytes(array: np.ndarray) -> memoryview:
    """Return the bytes of `array` in C order, without a copy if it is already contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


@contextlib.contextmanager
def _open_npz(path: PathLike) -> Iterator[Any]:
    """Open `path` as a NumPy `NpzFile`, and report any corruption as a ValueError."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as npz_file:
            yield npz_file
    except (*ZIP_CORRUPTION_ERRORS, KeyError) as error:
        raise ValueError(
            f"{path} is not an npz file, or is truncated or corrupt: {error!s:.200}."
        ) from None


def _open_array(stack: contextlib.ExitStack, npz_file: Any, name: str) -> _OpenArray:
    """Open the array `name` and read only its header. `stack` closes the stream."""
    stream = stack.enter_context(npz_file.zip.open(f"{name}.npy"))
    np.lib.format.read_magic(stream)
    shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
    return _OpenArray(stream, shape, dtype, is_fortran_order)


def read_metadata(path: PathLike) -> dict[str, Any]:
    """Read the metadata of an npz file without loading its arrays."""
    with _open_npz(path) as npz_file:
        for name in ("X", "y", "metadata"):
            if name not in npz_file.files:
                raise ValueError(f"{path} has no array {name!r}, so this package did not write it.")
        text = str(npz_file["metadata"])
    metadata = encoding.parse_json_object(text, f"The metadata of {path}")
    return encoding.check_format_version(metadata, path)


def read_shapes(path: PathLike) -> dict[str, tuple[int, ...]]:
    """Read the shape of each array in an npz file, except the metadata, without loading values."""
    with _open_npz(path) as npz_file, contextlib.ExitStack() as stack:
        names = [name for name in npz_file.files if name != "metadata"]
        return {name: _open_array(stack, npz_file, name).shape for name in names}


def read_arrays(path: PathLike) -> NamedArrays:
    """Read all data arrays of an npz file. Raise ValueError if they do not match its checksums."""
    with _open_npz(path) as npz_file:
        arrays = {name: npz_file[name] for name in npz_file.files if name != "metadata"}
    stored_checksums = arrays.pop(_CHECKSUMS_NAME, None)
    if (
        stored_checksums is not None
        and (content_record.compute_replicate_checksums(arrays, 0) != stored_checksums).any()
    ):
        raise ValueError(
            f"{path} was edited or reordered since it was saved, or arrays were added or removed, "
            "so its metadata no longer describes it. To read it unverified, use numpy.load."
        )
    return arrays


def iter_batches(path: PathLike, batch_size: int) -> Iterator[NamedArrays]:
    """Yield the data arrays of an npz file, `batch_size` replicates at a time, unverified."""
    with _open_npz(path) as npz_file, contextlib.ExitStack() as stack:
        names = [name for name in npz_file.files if name not in ("metadata", _CHECKSUMS_NAME)]
        open_arrays = {name: _open_array(stack, npz_file, name) for name in names}
        # In Fortran order a replicate is not contiguous, so such an array cannot be streamed.
        loaded = {name: npz_file[name] for name in names if open_arrays[name].is_fortran_order}
        replicate_count = open_arrays["X"].shape[0]
        for start in range(0, replicate_count, batch_size):
            batch, count = {}, min(batch_size, replicate_count - start)
            for name, (stream, shape, dtype, is_fortran_order) in open_arrays.items():
                if is_fortran_order:
                    batch[name] = loaded[name][start : start + count]
                else:
                    buffer = stream.read(count * math.prod(shape[1:]) * dtype.itemsize)
                    batch[name] = np.frombuffer(buffer, dtype).reshape(count, *shape[1:])
            yield batch
