"""Record the outputs of the UDLF binary on seeded synthetic data, for test_recorded.py.

    UDLF_BIN=~/UDLF/bin/udlf PYTHONPATH=tests python -m udlf.recording

recorded_outputs.npz is from UDLF commit 083436f. It contains the input points and labels, so that the tests
do not depend on NumPy's random streams. For each case, it contains the top 10 of the output lists, and the
MAP and the CRC-32 of the complete lists.
"""

import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from zlib import crc32

import numpy as np
from scipy.spatial.distance import cdist
from support import compute_reference_map, make_blobs
from udlf.agreement import RUNS, TOP_K

from ctxexp.udlf import defaults, files

RECORDING_PATH = Path(__file__).with_name("recorded_outputs.npz")
CASES = {
    f"{name}-{'fusion' if is_fused else 'single'}-{input_format}": (name, is_fused, input_format)
    for name, is_fused in RUNS
    for input_format in ("RK", "MATRIX")
}
METHOD_KEYS = {
    **{f"PARAM_{name}_L": 100 for name in defaults.METHODS if name not in ("CONTEXTRR", "RLSIM")},
    "PARAM_RDPAC_L": 50,
    "PARAM_RLSIM_CK": 100,
    "PARAM_CORGRAPH_K": 25,  # as in UDLF's shipped config
}
"""The differences from UDLF's defaults, which need more items."""


def write_case(directory, views, name, is_fused, input_format):
    """Write config.ini and its input files for the points in `views`, float32 [2, item_count, 8]."""
    item_count = views.shape[1]
    files.write_lines(directory / "list.txt", range(item_count))
    for input_number, points in enumerate(views, 1):
        distances = cdist(points, points).round(5)
        values = distances.argsort(axis=1, kind="stable") if input_format == "RK" else distances
        np.savetxt(directory / f"input{input_number}.txt", values, "%d" if input_format == "RK" else "%.5f")
    config = {
        **defaults.GENERAL,
        **{f"PARAM_{name}_{key}": value for key, value in defaults.METHODS[name].items()},
        **METHOD_KEYS,
        "SIZE_DATASET": item_count,
        "UDL_METHOD": name,
        "UDL_TASK": "FUSION" if is_fused else "UDL",
        "INPUT_FILE_FORMAT": input_format,
        "MATRIX_TO_RK_SORTING": "INSERTION",
        "INPUT_FILE": "input1.txt",
        "NUM_INPUT_FUSION_FILES": 2,
        "INPUT_FILES_FUSION_1": "input1.txt",
        "INPUT_FILES_FUSION_2": "input2.txt",
        "EFFECTIVENESS_EVAL": False,
    }
    files.write_config(directory / "config.ini", config)


def compute_checksum(lists):
    return crc32(lists.astype("<i4").tobytes())


def main():
    points, labels = make_blobs((15, 20, 25, 25, 30, 35), 8, 0.6)
    views = (points + 0.6 * np.random.default_rng(1).normal(size=(2, *points.shape))).astype(np.float32)
    arrays = {"views": views, "labels": labels.astype(np.uint8)}
    for case_name, case in CASES.items():
        with TemporaryDirectory() as directory:
            write_case(Path(directory), views, *case)
            subprocess.run(
                [os.environ["UDLF_BIN"], "config.ini"], cwd=directory, capture_output=True, check=True
            )
            lists = np.loadtxt(Path(directory, "output.txt"), np.int32)
        arrays[f"{case_name}/top"] = lists[:, :TOP_K].astype(np.uint8)
        arrays[f"{case_name}/map"] = compute_reference_map(lists, labels)
        arrays[f"{case_name}/checksum"] = compute_checksum(lists)
    np.savez_compressed(RECORDING_PATH, **arrays)


if __name__ == "__main__":
    main()
