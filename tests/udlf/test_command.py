import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support import assert_valid_lists, compute_reference_map, make_blobs, needs_udlf

from ctxexp import rerank
from ctxexp.cli.udlf import main
from ctxexp.space import Ranking
from ctxexp.udlf import translate
from ctxexp.udlf.defaults import METHODS

CLASS_SIZES = (10, 20, 30, 60)
ITEM_COUNT = sum(CLASS_SIZES)
POINTS, LABELS = make_blobs(CLASS_SIZES, spread=1.5)
NAMES = np.array([f"img_{number}.png" for number in range(ITEM_COUNT)])
NOISY_POINTS = POINTS + np.random.default_rng(1).normal(size=POINTS.shape)
DISTANCES = {"a": cdist(POINTS, POINTS), "b": cdist(NOISY_POINTS, NOISY_POINTS)}
LISTS = {view: matrix.argsort(axis=1).astype(np.int32) for view, matrix in DISTANCES.items()}
FORMATS = {
    "num": {"INPUT_FILE_FORMAT": "RK", "INPUT_RK_FORMAT": "NUM"},
    "str": {"INPUT_FILE_FORMAT": "RK", "INPUT_RK_FORMAT": "STR"},
    "dist": {"INPUT_FILE_FORMAT": "MATRIX", "INPUT_MATRIX_TYPE": "DIST"},
    "sim": {"INPUT_FILE_FORMAT": "MATRIX", "INPUT_MATRIX_TYPE": "SIM"},
}
BASE_CONFIG = {"SIZE_DATASET": ITEM_COUNT, "UDL_METHOD": "CPRR", "PARAM_CPRR_L": 100, "INPUT_FILE": "a.num"}


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    np.savetxt(directory / "list.txt", NAMES, "%s")
    np.savetxt(directory / "classes.txt", np.column_stack([NAMES, LABELS])[::-1], "%s", ":")
    for view, matrix in DISTANCES.items():
        np.savetxt(directory / f"{view}.num", LISTS[view], "%d", newline=" \n")
        np.savetxt(directory / f"{view}.str", NAMES[LISTS[view]], "%s")
        np.savetxt(directory / f"{view}.dist", matrix, "%.6f")
        np.savetxt(directory / f"{view}.sim", 20 - matrix, "%.6f")
    return directory


@pytest.fixture(autouse=True)
def working_directory(input_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(input_directory, tmp_path / "native"))


def run_config(**keys):
    Path("config.ini").write_text(
        "".join(f"{key} = {value}\n" for key, value in (BASE_CONFIG | keys).items())
    )
    return main(["config.ini"])


def make_fusion_keys(file_format="num"):
    files = {"INPUT_FILES_FUSION_1": f"a.{file_format}", "INPUT_FILES_FUSION_2": f"b.{file_format}"}
    return {"UDL_TASK": "FUSION", "NUM_INPUT_FUSION_FILES": 2, **files}


def load_output(name="output.txt"):
    return np.loadtxt(name, np.int32)


def compute_cprr_lists(*views):
    step = rerank.cprr.configure({}, 100)
    return step.run([Ranking.of(LISTS[view][:, :100].copy()) for view in views]).lists


def get_error_line(capsys, **keys):
    assert run_config(**keys) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ") and not Path("log.txt").exists()
    return line


@pytest.mark.parametrize("is_explicit", [True, False])
@pytest.mark.parametrize("file_format", FORMATS)
def test_input_formats_give_identical_lists(file_format, is_explicit):
    keys = FORMATS[file_format] if is_explicit else {}
    assert run_config(INPUT_FILE=f"a.{file_format}", **keys) == 0
    assert (load_output() == compute_cprr_lists("a")).all()
    assert run_config(**make_fusion_keys(file_format), **keys) == 0
    assert (load_output() == compute_cprr_lists("a", "b")).all()


@pytest.mark.parametrize("matrix", [DISTANCES["a"] / 1e4, np.exp(-DISTANCES["a"])])
def test_auto_format_detects_small_values_and_exponents(matrix):
    np.savetxt("small", matrix)
    assert run_config(INPUT_FILE="small") == 0
    assert (load_output() == compute_cprr_lists("a")).all()


def test_config_accepts_whitespace_comments_repeated_keys_and_crlf(capsys):
    lines = [
        f"\ufeffSIZE_DATASET={ITEM_COUNT}",
        "UDL_METHOD = bad",
        " UDL_METHOD\t= CPRR # x = y",
        "PARAM_CPRR_L = 1 00",
    ]
    lines += ["INPUT_FILE = a. num", "OUTPUT_FILE = true", "PARAM_LHRR_K = unused", "PARAM_CPRR_KK = 3"]
    Path("config.ini").write_bytes("\r\n".join(lines).encode())
    assert main([]) == 0
    assert (load_output() == compute_cprr_lists("a")).all()
    assert re.fullmatch(r"config.ini, line 8 is ignored.*PARAM_CPRR_K\?\n", capsys.readouterr().err)


def test_log_contains_parameters_and_measures(capsys):
    assert run_config(EFFECTIVENESS_PRECISIONS_TO_COMPUTE="20, 1", EFFECTIVENESS_COMPUTE_RECALL="FALSE") == 0
    log, captured = Path("log.txt").read_text(), capsys.readouterr()
    assert captured.out.startswith(log) and not re.search("(?i)error|warning", captured.out + captured.err)
    assert " Input Format:     RK NUM  (automatically detected)\n" in log and " PARAM_CPRR_K = 20\n" in log
    assert re.findall(r"\t (\S+)\t", log) == ["P@1", "P@20", "MAP"] * 3
    before, after = (
        compute_reference_map(lists, LABELS) / 100 for lists in (LISTS["a"][:, :100], compute_cprr_lists("a"))
    )
    logged = [float(value) for value in re.findall(r"MAP\t\t([-\d.]+)", log)]
    assert logged == pytest.approx([before, after, 100 * (after / before - 1)], abs=1e-4)


def test_all_output_formats_are_written_with_escaped_names():
    markup_name = '"><script>&#.png'
    for name in ("list.txt", "classes.txt"):
        Path(name).write_text(Path(name).read_text().replace(NAMES[0], markup_name))
    assert run_config(OUTPUT_RK_FORMAT="ALL", OUTPUT_HTML_RK_PER_FILE=50, OUTPUT_HTML_RK_SIZE=5) == 0
    assert (load_output("output_num.txt") == compute_cprr_lists("a")).all()
    assert Path("output_str.txt").read_text().split()[:2] == [
        markup_name,
        NAMES[compute_cprr_lists("a")[0, 1]],
    ]
    pages = [path.read_text() for path in sorted(Path().glob("output*.html"))]
    assert [page.count("<img") for page in pages] == [500, 500, 200]
    assert "<script" not in "".join(pages) and "/images/%22%3E%3Cscript%3E%26%23.png" in pages[0]
    irrelevant_count = sum(
        (LABELS[lists[:, :5]] != LABELS[:, None]).sum() for lists in (LISTS["a"], compute_cprr_lists("a"))
    )
    assert "".join(pages).count('class="wrong"') == irrelevant_count


def test_rfe_exports_embeddings_and_their_components():
    assert (
        run_config(UDL_METHOD="RFE", PARAM_RFE_L=100, PARAM_RFE_K=8, PARAM_RFE_EXPORT_EMBEDDINGS="TRUE") == 0
    )
    embeddings, components = np.loadtxt("embeddings.txt"), load_output("ccs.txt")
    assert embeddings.shape == (ITEM_COUNT, components.max() + 1)
    has_component = components >= 0
    expected = rerank.rfe(LISTS["a"][:, :100], k=8)
    assert (load_output() == expected).all()
    assert (embeddings.argmax(axis=1) == components)[has_component].mean() > 0.8


@pytest.mark.parametrize("name", METHODS)
def test_method_runs_with_udlf_defaults(name):
    size_keys = {"CONTEXTRR": {}, "RLSIM": {"PARAM_RLSIM_CK": ITEM_COUNT}}.get(name, {f"PARAM_{name}_L": 100})
    assert run_config(UDL_METHOD=name, **size_keys) == 0
    assert_valid_lists(
        load_output(), (ITEM_COUNT, ITEM_COUNT if name in (*translate.FULL_LIST_METHODS, "RDPAC") else 100)
    )
    assert (load_output()[:, :100] == LISTS["a"][:, :100]).all() == (name == "NONE")


def test_full_list_method_accepts_truncated_lists():
    np.savetxt("short", LISTS["a"][:, :100], "%d")
    assert run_config(UDL_METHOD="CONTEXTRR", INPUT_FILE="short") == 0
    assert load_output().shape == (ITEM_COUNT, 100)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"UDL_METHOD": "cprr"}, r"line 2: UDL_METHOD = cprr: .* did you mean CPRR"),
        ({"PARAM_CPRR_K": "2.5"}, "line 5: PARAM_CPRR_K = 2.5: it must be a non-negative integer"),
        ({"PARAM_CPRR_K": 101}, "line 5: .* at most 100"),
        ({"PARAM_CPRR_T": 0}, "line 5: PARAM_CPRR_T = 0: it is .* at least 1"),
        ({"PARAM_CPRR_L": ITEM_COUNT + 1}, "line 3: .* to SIZE_DATASET"),
        ({"UDL_METHOD": "LHRR"}, "PARAM_LHRR_L = 1400 by default"),
        ({"UDL_METHOD": "RKGRAPH", "PARAM_RKGRAPH_P": "0,5"}, "line 5: .* a number"),
        ({"UDL_METHOD": "RDPAC", "PARAM_RDPAC_L": 50, "PARAM_RDPAC_K_INC": 0}, "line 6: .* from 1"),
        ({"OUTPUT_FILE": "yes"}, "line 5: .* TRUE or FALSE"),
        ({"EFFECTIVENESS_RECALLS_TO_COMPUTE": "4;5"}, "line 5: .* commas"),
        ({"EFFECTIVENESS_RECALLS_TO_COMPUTE": "4,101"}, "line 5: .* from 1 to 100"),
        ({"SIZE_DATASET": ITEM_COUNT - 1}, f"line 1: .* {ITEM_COUNT} names"),
        ({"INPUT_FILE": "absent"}, "line 4: INPUT_FILE = absent: .*[Nn]o such file"),
        ({"INPUT_FILE": "list.txt"}, "line 4: INPUT_FILE = list.txt"),
        ({"INPUT_FILE": "a.dist", **FORMATS["num"]}, "line 4"),
        ({"INPUT_FILE": "a.sim", **FORMATS["dist"]}, "line 4: .* set INPUT_MATRIX_TYPE = SIM"),
        ({"INPUT_FILE_CLASSES": "list.txt"}, "line 5: .* name:class"),
        ({"OUTPUT_FILE_PATH": "absent/out"}, "line 5: .* absent is not a writable directory"),
        ({"OUTPUT_LOG_FILE_PATH": "."}, "line 5: .* directory"),
        ({"UDL_TASK": "FUSION"}, "NUM_INPUT_FUSION_FILES = 0 by default"),
        (make_fusion_keys() | {"NUM_INPUT_FUSION_FILES": 3}, "INPUT_FILES_FUSION_3 is missing"),
        (make_fusion_keys() | {"UDL_METHOD": "BFSTREE"}, "line 2: .* no fusion"),
    ],
)
def test_invalid_config_error_names_line(capsys, keys, message):
    assert re.search(message, get_error_line(capsys, **keys))


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        (LISTS["a"][:, :50], "lists contain 50 items"),
        (LISTS["a"][:-1], f"{ITEM_COUNT - 1} "),
        (LISTS["a"] + 1, "outside"),
        (LISTS["a"] // 2, "repeated"),
        (-LISTS["a"], "in list 1 is not an id"),
    ],
)
def test_invalid_lists_are_rejected(capsys, lists, message):
    np.savetxt("a.num", lists, "%d")
    assert message in get_error_line(capsys, **FORMATS["num"])


def test_classes_must_cover_names_and_may_contain_others(capsys):
    classes = Path("classes.txt").read_text()
    Path("classes.txt").write_text(classes.replace("img_0.png", "unlisted"))
    assert "no class for img_0.png" in get_error_line(capsys)
    Path("classes.txt").write_text(classes + "unlisted:0\n")
    assert run_config() == 0
    assert "1 names are not in the list file" in capsys.readouterr().err
    assert f"MAP\t\t{compute_reference_map(load_output(), LABELS) / 100:.4f}" in Path("log.txt").read_text()


def test_missing_config_is_reported(capsys):
    assert main(["absent.ini"]) == 1
    assert capsys.readouterr().err.startswith("error: absent.ini: No such file")


def test_executable_imports_no_heavy_library():
    run_config()
    code = "import sys; from ctxexp.cli.udlf import main; main(); print(*sys.modules)"
    process = subprocess.run(
        [sys.executable, "-c", code, "config.ini"], capture_output=True, text=True, check=True
    )
    assert "Execution Completed" in process.stdout
    assert not {"hydra", "omegaconf", "torch", "sklearn", "pandas"} & set(process.stdout.split())


def run_executable(stdout=subprocess.PIPE, **variables):
    command = [sys.executable, "-m", "ctxexp.cli.udlf", "config.ini"]
    return subprocess.run(command, env=os.environ | variables, stdout=stdout, stderr=subprocess.PIPE)


def test_log_prints_on_cp1252_pipe_with_control_characters_escaped():
    shutil.copy("a.num", "é日\x1b[2J.num")
    assert run_config(INPUT_FILE="é日\x1b[2J.num") == 0
    process = run_executable(PYTHONIOENCODING="cp1252")
    assert process.returncode == 0 and b"\xe9\\u65e5\\x1b[2J.num" in process.stdout
    assert "é日\x1b[2J.num" in Path("log.txt").read_text(encoding="utf-8")


def test_config_accepts_latin1_comment():
    assert run_config() == 0
    Path("config.ini").write_bytes("# configuração\n".encode("latin-1") + Path("config.ini").read_bytes())
    assert main([]) == 0


needs_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")


@needs_full_device
@pytest.mark.parametrize("name", ["output_num.txt", "output1.html", "log.txt", "embeddings.txt"])
def test_full_disk_gives_one_line(capsys, name):
    Path(name).symlink_to("/dev/full")
    keys = {"UDL_METHOD": "RFE", "PARAM_RFE_L": 100, "PARAM_RFE_EXPORT_EMBEDDINGS": "TRUE"}
    assert run_config(OUTPUT_RK_FORMAT="ALL", **keys) == 1
    assert re.fullmatch(
        r"error: config.ini: \w+_PATH = .*No space left on device.*\n", capsys.readouterr().err
    )


@needs_full_device
def test_full_standard_output_gives_one_line():
    assert run_config() == 0
    with Path("/dev/full").open("wb") as full_device:
        process = run_executable(full_device)
    assert process.returncode == 1 and re.fullmatch(rb"error: .*No space left on device.*\n", process.stderr)


def split_log(path):
    """Return the text of a log without its time, date and measures, and separately the measures."""
    text = re.sub(r"\d+\.\d{4} s|\d{4}/\d+/\d+ \d+:\d+:\d+", "", path.read_text())
    number = r"(?<=\t)-?\d+\.\d{4}"
    return re.sub(number, "", text), [float(value) for value in re.findall(number, text)]


@needs_udlf
@pytest.mark.parametrize(
    "keys",
    [
        *({"INPUT_FILE": f"a.{file_format}"} for file_format in FORMATS),
        *({"INPUT_FILE": f"a.{file_format}", **keys} for file_format, keys in FORMATS.items()),
        *(make_fusion_keys(file_format) | keys for file_format, keys in FORMATS.items()),
        *(
            {"OUTPUT_RK_FORMAT": file_format, "OUTPUT_HTML_RK_PER_FILE": 50}
            for file_format in ("STR", "HTML", "ALL")
        ),
        *(
            {"OUTPUT_FILE_FORMAT": "MATRIX", "OUTPUT_MATRIX_TYPE": file_format}
            for file_format in ("DIST", "SIM")
        ),
        *(
            {"UDL_METHOD": "CONTEXTRR", "INPUT_FILE": f"a.{file_format}"}
            for file_format in ("num", "dist", "sim")
        ),
        *(
            {"UDL_METHOD": "CONTEXTRR"} | make_fusion_keys(file_format)
            for file_format in ("num", "dist", "sim")
        ),
        *(
            {"UDL_METHOD": "RLSIM", "PARAM_RLSIM_CK": 60} | make_fusion_keys(file_format)
            for file_format in ("dist", "sim")
        ),
        {"UDL_METHOD": "RDPAC", "PARAM_RDPAC_L": 100, "PARAM_RDPAC_K_START": 3, "PARAM_RDPAC_K_INC": 4},
        {"UDL_METHOD": "NONE", "PARAM_NONE_L": 100, "OUTPUT_FILE": "FALSE", "EFFICIENCY_EVAL": "FALSE"},
        {"EFFECTIVENESS_EVAL": "FALSE"},
        {"EFFECTIVENESS_EVAL": "FALSE", "EFFICIENCY_EVAL": "FALSE"},
        {"EFFECTIVENESS_COMPUTE_MAP": "FALSE", "EFFECTIVENESS_PRECISIONS_TO_COMPUTE": "20,1,5,5"},
    ],
    ids=lambda keys: "-".join(map(str, keys.values())),
)
def test_output_files_match_binary(input_directory, tmp_path, keys):
    assert run_config(MATRIX_TO_RK_SORTING="INSERTION", **keys) == 0
    binary_directory = shutil.copytree(input_directory, tmp_path / "binary")
    shutil.copy("config.ini", binary_directory)
    subprocess.run(
        [os.environ["UDLF_BIN"], "config.ini"], cwd=binary_directory, capture_output=True, check=True
    )
    assert {path.name for path in Path().iterdir()} == {path.name for path in binary_directory.iterdir()}
    is_exact = keys.get("UDL_METHOD") not in ("CONTEXTRR", "RLSIM", "RDPAC")  # these may swap near ties
    for path in Path().glob("output*.txt"):
        tokens, binary_tokens = (
            np.array(output_path.read_text().split(" ")) for output_path in (path, binary_directory / path)
        )
        assert (tokens != binary_tokens).mean() <= (0 if is_exact else 0.002)
    (text, values), (binary_text, binary_values) = (
        split_log(Path("log.txt")),
        split_log(binary_directory / "log.txt"),
    )
    assert text == binary_text
    # UDLF sums in float32, which shows in the last digit of a gain.
    assert values == pytest.approx(binary_values, abs=4e-4 if is_exact else 0.02)
