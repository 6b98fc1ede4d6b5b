"""Binary files of one array or several. No file is unpickled as code, or left memory-mapped."""

import pickle
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ctxexp.errors import InputError, format_exception, format_truncated_list
from ctxexp.io.table import RowOrder
from ctxexp.validation import check_available_memory

VECS_DTYPES = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}
SPARSE_KEYS = {"format", "shape", "data"}
"""The members of a file from `scipy.sparse.save_npz`."""
_LOADMAT_SCRIPT = (
    "import pickle, sys, scipy.io; "
    "pickle.dump(scipy.io.loadmat(sys.argv[1], simplify_cells=True, spmatrix=False), sys.stdout.buffer)"
)


@dataclass(frozen=True)
class Member:
    """An array whose shape is known before it is loaded."""

    shape: tuple[int, ...]
    load: Callable[[], Any]
    item_size: int = 0
    """The bytes per value that loading allocates."""

    @property
    def squeezed_shape(self) -> tuple[int, ...]:
        return tuple(length for length in self.shape if length != 1)


@dataclass
class Archive:
    """Named arrays, which need not describe the same items."""

    source: str
    members: dict[str, Member]
    row_order: RowOrder = "sorted"
    """The order of the members, where each is one item's vector."""
    metric: str | None = None
    """The `distance` attribute of an ann-benchmarks file."""
    selected_key: str | None = None
    """The member that the user named, as in `FILE:NAME`."""

    def load(self, key: str) -> Any:
        member = self.members[key]
        check_available_memory(member.shape, self.source, member.item_size)
        with translate_parser_errors(Path(self.source)):
            values = member.load()
            is_text = isinstance(values, np.ndarray) and values.dtype.kind == "U" and values.nbytes
            if is_text and np.frombuffer(values.tobytes(), values.dtype.str[0] + "u4").max() > sys.maxunicode:
                raise ValueError("its text is not Unicode")
        return values

    def make_choice_error(self) -> InputError:
        keys = list(self.members)
        return InputError(
            f"{self.source}: the file contains {format_truncated_list(keys, 8)}; "
            f"name one, as in {Path(self.source).name}:{keys[0]}"
        )


@contextmanager
def translate_parser_errors(path: Path) -> Iterator[None]:
    """Raise InputError for any failure of a library, each of which fails on damaged files in its own ways."""
    try:
        yield
    except InputError:
        raise
    except ModuleNotFoundError as error:
        raise InputError(f"{path}: reading it needs {error.name}; run pip install {error.name}") from error
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError) or re.search("pickle|Python objects", str(error)):
            raise InputError(
                f"{path}: is damaged or contains pickled Python objects, which can run code and are never "
                "loaded; save plain arrays or tensors (text as array.astype(str))"
            ) from error
        kind, cause = path.suffix or "Parquet", format_exception(error)
        raise InputError(f"{path}: not a readable {kind} file ({cause}); save it again") from error


def wrap_loaded_values(values: Mapping[Any, Any], prefix: str = "") -> dict[str, Member]:
    """Return members for values that are in memory. Nested mappings give keys such as `query/features`."""
    members: dict[str, Member] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            members |= wrap_loaded_values(value, f"{prefix}{key}/")
        else:
            members[f"{prefix}{key}"] = Member(_get_shape(value), partial(values.__getitem__, key))
    return members


def _get_shape(value: Any) -> tuple[int, ...]:
    if isinstance(value, list | tuple):
        return len(value), *(_get_shape(value[0]) if value else ())
    return tuple(getattr(value, "shape", ()))


def _check_file_size(path: Path, copy_count: int = 1) -> None:
    check_available_memory([path.stat().st_size], str(path), copy_count)


def _read_npy_header(file: Any, load: Callable[[], Any]) -> Member:
    major_version, _ = np.lib.format.read_magic(file)
    read_header = (
        np.lib.format.read_array_header_1_0 if major_version == 1 else np.lib.format.read_array_header_2_0
    )
    shape, _, dtype = read_header(file)
    return Member(shape, load, dtype.itemsize)


def open_numpy(path: Path, stack: ExitStack) -> Archive:
    file = stack.enter_context(path.open("rb"))
    if file.peek().startswith(np.lib.format.MAGIC_PREFIX):
        return Archive(str(path), {"array": _read_npy_header(file, partial(np.load, path))})
    arrays = np.load(file)
    if {*arrays} >= SPARSE_KEYS:
        from scipy.sparse import load_npz

        return Archive(str(path), wrap_loaded_values({"array": check_sparse_format(load_npz(path))}))
    members = {}
    for name in arrays.zip.namelist():
        with arrays.zip.open(name) as member_file:
            members[name.removesuffix(".npy")] = _read_npy_header(
                member_file, partial(arrays.__getitem__, name)
            )
    return Archive(str(path), members)


def check_sparse_format(value: Any) -> Any:
    """Return `value`, after checking the indices of a sparse matrix, which SciPy's routines trust."""
    if hasattr(value, "check_format"):
        value.check_format(full_check=True)
    return value


def open_torch(path: Path, stack: ExitStack) -> Archive:
    import torch

    _check_file_size(path)
    loaded = torch.load(path, map_location="cpu", weights_only=True)
    is_pair = isinstance(loaded, tuple | list) and len(loaded) == 2
    if is_pair and len(_get_shape(loaded[0])) > len(_get_shape(loaded[1])):
        loaded = {"features": loaded[0], "labels": loaded[1]}
    return Archive(
        str(path), wrap_loaded_values(loaded if isinstance(loaded, Mapping) else {"array": loaded})
    )


def open_safetensors(path: Path, stack: ExitStack) -> Archive:
    from safetensors.numpy import load

    _check_file_size(path, 2)
    try:
        tensors = load(path.read_bytes())
    except KeyError:  # a dtype that NumPy lacks, such as bfloat16
        from safetensors.torch import load as load_tensors

        tensors = load_tensors(path.read_bytes())
    return Archive(str(path), wrap_loaded_values(dict(sorted(tensors.items()))), "arbitrary")


def open_matlab(path: Path, stack: ExitStack) -> Archive:
    from scipy.io.matlab import matfile_version

    if matfile_version(path)[0] == 2:
        return open_hdf5(path, stack)
    _check_file_size(path, 3)
    # SciPy's parser can segfault on a damaged file, so it runs in a child process.
    child = subprocess.run([sys.executable, "-P", "-c", _LOADMAT_SCRIPT, path], capture_output=True)
    if child.returncode:
        raise ValueError(child.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "it is damaged")
    variables = pickle.loads(child.stdout)  # written by the child, not read from the file
    for key, value in list(variables.items()):
        if key.startswith("__"):
            del variables[key]
        elif isinstance(value, np.ndarray) and value.dtype.kind == "U":
            variables[key] = np.strings.rstrip(value)  # a char matrix pads its rows
        else:
            check_sparse_format(value)
    return Archive(str(path), wrap_loaded_values(variables))


def open_hdf5(path: Path, stack: ExitStack) -> Archive:
    import h5py

    file = stack.enter_context(h5py.File(path, "r", locking=False))
    members: dict[str, Member] = {}

    def add_member(key: str, node: Any) -> None:
        if "pandas_type" in node.attrs:
            raise InputError(f"{path}: was written by DataFrame.to_hdf, which pickles; use to_parquet")
        if key.startswith("#") or "MATLAB_sparse" in node.parent.attrs:
            return
        if "MATLAB_sparse" in node.attrs:
            shape = (int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1)
            members[key] = Member(shape, partial(_read_matlab_sparse, node, shape))
        elif isinstance(node, h5py.Dataset) and "MATLAB_class" in node.attrs:
            is_text = node.attrs["MATLAB_class"] == b"char"
            members[key] = Member(
                node.shape[::-1][: 1 if is_text else None], partial(_read_matlab_array, node), 8
            )
        elif isinstance(node, h5py.Dataset):
            members[key] = Member(node.shape or (), partial(node.__getitem__, ()), node.dtype.itemsize)

    file.visititems(add_member)
    metric = file.attrs.get("distance")
    metric = metric.decode() if isinstance(metric, bytes) else metric
    return Archive(str(path), members, "arbitrary", metric if isinstance(metric, str) else None)


def _read_matlab_sparse(group: Any, shape: tuple[int, ...]) -> Any:
    from scipy.sparse import csc_array

    indices, indptr = (group[key][()].astype(np.int64) for key in ("ir", "jc"))
    return check_sparse_format(csc_array((group["data"][()], indices, indptr), shape))


def _read_matlab_array(dataset: Any) -> np.ndarray:
    """MATLAB 7.3 stores arrays transposed, text as UTF-16 code units, and cells as references."""
    values, matlab_class = dataset[()].T, dataset.attrs["MATLAB_class"]
    if matlab_class == b"char":
        return np.array([row.astype("<u2").tobytes().decode("utf-16-le").rstrip() for row in values])
    if matlab_class == b"cell":
        return np.array([_read_matlab_array(dataset.file[reference]).squeeze() for reference in values.flat])
    if matlab_class in (b"string", b"categorical", b"table"):
        raise ValueError(f"{dataset.name} is a MATLAB object; convert it with cellstr or table2array")
    return values


def open_vecs(path: Path, stack: ExitStack) -> Archive:
    """In the TEXMEX formats, each vector follows its length as an int32."""
    _check_file_size(path, 2)
    dtype, content = np.dtype(VECS_DTYPES[path.suffix.lower()]), np.fromfile(path, np.uint8)
    dimension_count = int.from_bytes(content[:4].tobytes(), "little")
    rows = content.reshape(-1, 4 + dimension_count * dtype.itemsize)
    if (rows[:, :4] != content[:4]).any():
        raise ValueError("its vectors differ in length")
    return Archive(str(path), wrap_loaded_values({"array": np.ascontiguousarray(rows[:, 4:]).view(dtype)}))


OPENERS: dict[str, Callable[[Path, ExitStack], Archive]] = {
    **dict.fromkeys((".npy", ".npz"), open_numpy),
    **dict.fromkeys((".pt", ".pth"), open_torch),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), open_hdf5),
    **dict.fromkeys(VECS_DTYPES, open_vecs),
    ".safetensors": open_safetensors,
    ".mat": open_matlab,
}
