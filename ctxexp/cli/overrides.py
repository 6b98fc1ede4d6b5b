"""Translation of `key=value` arguments into Hydra's override grammar, and expansion of sweeps."""

import re
from collections.abc import Sequence
from math import inf, isfinite, prod
from pathlib import Path

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString, RangeSweep
from hydra.errors import HydraException

from ctxexp.errors import InputError, format_exception
from ctxexp.experiment.settings import STEP_KEYS

MAX_JOB_COUNT = 10_000
"""The largest sweep."""

PATH_KEYS = re.compile(
    r"out|data_dir|cache_dir|feature\.(checkpoint|repo)"
    r"|dataset\.(path|url|scores|queries|judgements|(query_)?(labels|names|cameras))"
)
"""Keys whose values are literal paths: Hydra's grammar does not apply, so they cannot be swept.

A test compares this pattern with the `File` annotations. Reading them here would import Numba (0.4 s).
"""


def to_override(argument: str) -> str:
    """Return the Hydra override for a command-line `argument`, with any path quoted."""
    key, separator, value = argument.partition("=")
    if key in STEP_KEYS[1:]:
        return f"rerank@{argument}"
    if not PATH_KEYS.fullmatch(key.lstrip("+")) or value == "null" or not separator:
        return argument
    if not Path(value).exists():
        if value.startswith("[") and value.endswith("]"):
            paths = re.findall(r"""\s*('[^']*'|"[^"]*"|[^,]+)""", value[1:-1])
            return f"{key}=[{','.join(_quote_path(_strip_quotes(path.strip())) for path in paths)}]"
        value = _strip_quotes(value)
    return f"{key}={_quote_path(value)}"


def parse_overrides(overrides: Sequence[str]) -> dict[str, str]:
    """Return the value of each override, by its key as the user types it."""
    return {to_user_key(key): value for key, _, value in (override.partition("=") for override in overrides)}


def to_user_key(key: str) -> str:
    """Return a Hydra key without its `+` prefix or package: `rerank@then` becomes `then`."""
    return key.lstrip("+").removeprefix("rerank@")


def is_hydra_override(override: str) -> bool:
    """Return whether `override` configures Hydra itself, and not a job."""
    return override.lstrip("+~").startswith(("hydra.", "hydra/"))


def quote_string(text: str) -> str:
    """Return `text` as a literal of Hydra's grammar, with interpolation disabled."""
    return QuotedString(text.replace("${", r"\${"), Quote.single).with_quotes()


def expand_sweeps(overrides: Sequence[str], loader: ConfigLoader) -> dict[str, list[str]]:
    """Return the distinct single-valued overrides of each key. The last override of a key wins.

    `loader` lists the config groups for `glob()`.
    """
    parser = OverridesParser.create(loader)
    choices = {}
    for override in overrides:
        try:
            (parsed,) = parser.parse_overrides([override])
            choices[parsed.get_key_element()] = _expand_sweep(override, parsed)
        except HydraException as error:
            raise InputError(
                f"cannot read '{override}' ({format_first_line(error)}); put the value in quotes"
            ) from error
    return choices


def check_job_count(value_counts: dict[str, int]) -> None:
    """Raise `InputError` if keys with these numbers of values give more than `MAX_JOB_COUNT` jobs."""
    if (job_count := prod(value_counts.values())) > MAX_JOB_COUNT:
        raise InputError(
            f"the sweep over {', '.join(value_counts)} has {job_count:,} jobs, and the limit is "
            f"{MAX_JOB_COUNT:,}; use fewer values, or split the sweep"
        )


def format_first_line(error: Exception) -> str:
    """Return the first line of the message of a Hydra or OmegaConf `error`."""
    return format_exception(ValueError(str(error).partition("\n")[0]))


def _expand_sweep(override: str, parsed: Override) -> list[str]:
    if not parsed.is_sweep_override():
        return [override]
    key = parsed.get_key_element()
    if parsed.is_hydra_override():
        raise InputError(f"{key} configures Hydra and cannot be swept; give it one value")
    if isinstance(sweep := parsed.value(), RangeSweep):
        # Hydra builds the whole list to shuffle a range, so its length is computed before iterating.
        assert sweep.start is not None and sweep.stop is not None
        length = -((sweep.start - sweep.stop) // sweep.step) if sweep.step else inf
        if not isfinite(length):
            raise InputError(f"{override} has no end; give finite bounds and a step other than 0")
        check_job_count({to_user_key(key): int(length)})
    if not (values := dict.fromkeys(parsed.sweep_string_iterator())):
        raise InputError(f"{override} has no values; give a range from a lower to a higher number")
    return [f"{key}={value}" for value in values]


def _strip_quotes(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value


def _quote_path(path: str) -> str:
    return quote_string(str(Path(path).expanduser()) if path.startswith("~/") else path)
