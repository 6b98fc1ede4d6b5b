"""The job that a UDLF config describes, validated before any large file is read."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ctxexp.errors import format_config_key
from ctxexp.parameters import check_value, get_parameters
from ctxexp.rerank.method import Method, Step
from ctxexp.udlf import translate
from ctxexp.udlf.config import Config
from ctxexp.udlf.defaults import METHODS

CUTOFF_KEYS = {
    "precision": ("EFFECTIVENESS_COMPUTE_PRECISIONS", "EFFECTIVENESS_PRECISIONS_TO_COMPUTE"),
    "recall": ("EFFECTIVENESS_COMPUTE_RECALL", "EFFECTIVENESS_RECALLS_TO_COMPUTE"),
}
"""For each measure, the key that enables it and the key that lists its cutoffs."""
EXPORT_PATH_KEYS = ("PARAM_RFE_EMBEDDINGS_PATH", "PARAM_RFE_CCS_PATH")


@dataclass(frozen=True)
class UdlfJob:
    config: Config

    @property
    def method_name(self) -> str:
        return self.config["UDL_METHOD"]

    @property
    def method(self) -> Method:
        return translate.get_method(self.method_name)

    @property
    def item_count(self) -> int:
        return self.config["SIZE_DATASET"]

    @property
    def is_fusion(self) -> bool:
        return self.config["UDL_TASK"] == "FUSION"

    @property
    def input_keys(self) -> list[str]:
        """The keys that name the input files."""
        if not self.is_fusion:
            return ["INPUT_FILE"]
        input_count = self.config["NUM_INPUT_FUSION_FILES"]
        return [self.config.require_key(f"INPUT_FILES_FUSION_{index + 1}") for index in range(input_count)]

    @property
    def udlf_parameters(self) -> dict[str, Any]:
        return {name: self.config[self.get_parameter_key(name)] for name in METHODS[self.method_name]}

    @property
    def depth(self) -> int:
        return translate.compute_depth(self.method_name, self.udlf_parameters, self.item_count)

    @property
    def exports_embeddings(self) -> bool:
        return self.udlf_parameters.get("EXPORT_EMBEDDINGS", False)

    def get_parameter_key(self, name: str) -> str:
        """Return the config key of the method's parameter `name`, such as PARAM_CPRR_K for K."""
        return f"PARAM_{self.method_name}_{name}"

    def format_parameter(self, key: str, value: object) -> str:
        """Spell one of ctxexp's config keys as UDLF's; a formatter for `errors.use_parameter_formatter`."""
        assert self.method.udlf
        udlf_keys = {"dataset.similarities": "INPUT_MATRIX_TYPE", "rerank": "UDL_METHOD"}
        udlf_keys |= {
            f"rerank.{name}": self.get_parameter_key(udlf_name)
            for name, udlf_name in self.method.udlf.keys.items()
        }
        if self.method_name not in translate.FULL_LIST_METHODS:
            udlf_keys["ranking.depth"] = self.get_parameter_key("L")
        if key not in udlf_keys:
            return format_config_key(key, value)
        if value is None:
            return udlf_keys[key]
        if key == "dataset.similarities":
            value = "SIM" if value else "DIST"
        return f"{udlf_keys[key]} = {translate.format_value(value).upper()}"

    def check_config(self) -> None:
        """Raise `InputError` for any fault that can be detected without reading the input files."""
        config = self.config
        if self.item_count < 2:
            raise config.make_error("SIZE_DATASET", "it must be at least 2")
        if self.is_fusion and not self.method.fuses:
            raise config.make_error("UDL_METHOD", "it has no fusion; choose another, or set UDL_TASK = UDL")
        if not self.input_keys:
            raise config.make_error("NUM_INPUT_FUSION_FILES", "set it to the number of files to fuse")
        self._check_size_parameters()
        self.configure_step(self.depth)
        self.get_cutoffs(self.depth)
        output_keys = ["OUTPUT_FILE_PATH"] * config["OUTPUT_FILE"] + [
            *EXPORT_PATH_KEYS
        ] * self.exports_embeddings
        for key in [*output_keys, "OUTPUT_LOG_FILE_PATH"]:
            directory = Path(f"{config[key]}.txt").parent
            if not (directory.is_dir() and os.access(directory, os.W_OK)) and not Path(config[key]).exists():
                raise config.make_error(key, f"{directory} is not a writable directory; create it")

    def configure_step(self, depth: int, has_distances: bool = True) -> Step:
        """Return the method with its validated parameters, for lists of `depth` with or without distances."""
        method, config = self.method, self.config
        assert method.udlf
        parameters = translate.from_udlf(method, self.udlf_parameters)
        if self.method_name == "CORGRAPH" and not has_distances:
            parameters["fusion"] = "udlf"  # depends on the item order, but reproduces the binary
        for name, udlf_name in method.udlf.keys.items():
            with config.annotate_errors(self.get_parameter_key(udlf_name)):
                check_value(
                    parameters[name], get_parameters(method.function)[name].annotation, f"rerank.{name}"
                )
        with config.annotate_errors("UDL_METHOD"):
            step = replace(method, presets=parameters).configure({}, depth, len(self.input_keys))
        for name, udlf_name in method.udlf.keys.items():
            if (maximum := step.parameters[name]) != parameters[name]:
                cause = f"lists of {depth} allow at most {maximum}; lower it, or use longer lists"
                raise config.make_error(self.get_parameter_key(udlf_name), cause)
        return replace(step, exports_embeddings=self.exports_embeddings)

    def get_cutoffs(self, depth: int) -> dict[str, tuple[int, ...]]:
        """Return the cutoffs of precision and recall, as parameters of the udlf protocol."""
        config, cutoffs = self.config, {}
        for measure, (enable_key, cutoff_key) in CUTOFF_KEYS.items():
            cutoffs[measure] = (
                config[cutoff_key] if config["EFFECTIVENESS_EVAL"] and config[enable_key] else ()
            )
            if not all(1 <= cutoff <= depth for cutoff in cutoffs[measure]):
                raise config.make_error(
                    cutoff_key, f"each must be from 1 to {depth}, the length of the lists"
                )
        return cutoffs

    def _check_size_parameters(self) -> None:
        parameters, item_count = self.udlf_parameters, self.item_count
        if self.method_name not in translate.FULL_LIST_METHODS and not 2 <= parameters["L"] <= item_count:
            cause = f"it must be from 2 to SIZE_DATASET, {item_count}"
            raise self.config.make_error(self.get_parameter_key("L"), cause)
        if self.method_name == "RDPAC":
            limits = {
                "L_MULT": (1, item_count // 2),
                "K_INC": (1, item_count),
                "K_START": (0, parameters["K_END"]),
            }
            for name, (minimum, maximum) in limits.items():
                if not minimum <= parameters[name] <= maximum:
                    cause = f"it must be from {minimum} to {maximum}"
                    raise self.config.make_error(self.get_parameter_key(name), cause)
