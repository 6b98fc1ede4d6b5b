"""UDLF's config keys and their defaults, some of which differ from the values in its shipped config.

The type of a default is the type of its key.
"""

Value = bool | int | float | str | tuple[int, ...]

GENERAL: dict[str, Value] = {
    "SIZE_DATASET": 0,  # required
    "UDL_TASK": "UDL",
    "UDL_METHOD": "NONE",
    "INPUT_FILE_FORMAT": "AUTO",
    "INPUT_MATRIX_TYPE": "DIST",
    "INPUT_RK_FORMAT": "NUM",
    "MATRIX_TO_RK_SORTING": "HEAP",
    "NUM_INPUT_FUSION_FILES": 0,
    "INPUT_FILE": "input.txt",
    "INPUT_FILE_LIST": "list.txt",
    "INPUT_FILE_CLASSES": "classes.txt",
    "INPUT_IMAGES_PATH": "images/",
    "OUTPUT_FILE": True,
    "OUTPUT_FILE_FORMAT": "RK",
    "OUTPUT_MATRIX_TYPE": "DIST",
    "OUTPUT_RK_FORMAT": "NUM",
    "OUTPUT_FILE_PATH": "output",
    "OUTPUT_HTML_RK_PER_FILE": 1,
    "OUTPUT_HTML_RK_SIZE": 20,
    "OUTPUT_HTML_RK_COLORS": True,
    "OUTPUT_HTML_RK_BEFORE_AFTER": True,
    "OUTPUT_LOG_FILE_PATH": "log.txt",
    "EFFICIENCY_EVAL": True,
    "EFFECTIVENESS_EVAL": True,
    "EFFECTIVENESS_COMPUTE_PRECISIONS": True,
    "EFFECTIVENESS_COMPUTE_MAP": True,
    "EFFECTIVENESS_COMPUTE_RECALL": True,
    "EFFECTIVENESS_RECALLS_TO_COMPUTE": (4, 5, 10, 20, 40),
    "EFFECTIVENESS_PRECISIONS_TO_COMPUTE": (4, 5, 10, 15, 20, 30, 50, 100),
}

METHODS: dict[str, dict[str, Value]] = {
    "NONE": {"L": 400},
    "CPRR": {"L": 400, "K": 20, "T": 2},
    "LHRR": {"L": 1400, "K": 18, "T": 2},
    "RFE": {
        "L": 1400,
        "K": 20,
        "T": 2,
        "PA": 0.1,
        "TH_CC": 0.0,
        "PERFORM_CCS": True,
        "RERANK_BY_EMB": False,
        "EXPORT_EMBEDDINGS": False,
        # UDLF has no default for these two; they are those of its shipped config.
        "EMBEDDINGS_PATH": "embeddings.txt",
        "CCS_PATH": "ccs.txt",
    },
    "CONTEXTRR": {"L": 25, "K": 7, "T": 5, "NBYK": 1, "OPTIMIZATIONS": False},
    "RDPAC": {"L": 400, "L_MULT": 2, "P": 0.75, "PL": 0.97, "K_START": 1, "K_END": 15, "K_INC": 1},
    "BFSTREE": {"L": 1400, "K": 20, "CORRELATION_METRIC": "RBO"},
    "RLSIM": {"TOPK": 15, "CK": 700, "T": 3, "METRIC": "INTERSECTION"},
    "RLRECOM": {"L": 400, "K": 8, "LAMBDA": 2.0, "EPSILON": 0.0125},
    "RECKNNGRAPH": {"L": 200, "K": 15, "EPSILON": 0.0125},
    "RKGRAPH": {"L": 100, "K": 20, "T": 1, "P": 0.95},
    "CORGRAPH": {
        "L": 200,
        "K": 5,
        "THRESHOLD_START": 0.35,
        "THRESHOLD_END": 1.0,
        "THRESHOLD_INC": 0.005,
        "CORRELATION": "PEARSON",
    },
}
"""The parameters of each method, by the NAME of PARAM_<METHOD>_<NAME>."""
