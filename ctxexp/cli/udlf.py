"""`ctxexp udlf config.ini` and the `ctxexp-udlf` executable: drop-in replacements for the UDLF binary."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from ctxexp.cli import INTERRUPTED_STATUS
from ctxexp.cli.startup import discard_unwritable_output, escape_unencodable_output, reduce_garbage_collection
from ctxexp.errors import InputError, format_user_error
from ctxexp.udlf import BACKEND_VARIABLE, SELF_AS_BINARY_MESSAGE
from ctxexp.utils.progress import enable_console_logging, escape_control_characters, logger


def main(argv: Sequence[str] | None = None) -> int:
    """Run the UDLF config named in `argv`, and return the exit status."""
    parser = argparse.ArgumentParser(
        prog="ctxexp udlf",
        description="Read UDLF's config and input files, and write its output and log files.",
    )
    parser.add_argument("config", nargs="?", default="config.ini", type=Path, help="default: config.ini")
    config_path = parser.parse_args(argv).config
    escape_unencodable_output()
    enable_console_logging()
    reduce_garbage_collection()

    # pyUDLF ignores the exit status and searches the output for "error", so only a failure may print that.
    try:
        _run_config_file(config_path)
    except KeyboardInterrupt:
        logger.info("error: interrupted")
        return INTERRUPTED_STATUS
    except MemoryError:
        logger.info(
            f"error: {config_path}: out of memory; lower the method's L, or use ranked lists as the input"
        )
        return 1
    except Exception as error:
        if not (message := format_user_error(error)):
            raise
        discard_unwritable_output()
        logger.info(f"error: {message}")
        return 1
    return 0


def _run_config_file(config_path: Path) -> None:
    if BACKEND_VARIABLE in os.environ:
        raise InputError(SELF_AS_BINARY_MESSAGE)
    from ctxexp.udlf.config import Config
    from ctxexp.udlf.runner import run_config

    log_lines = run_config(Config(config_path))
    print(*map(escape_control_characters, log_lines), "", "Execution Completed!", sep="\n", flush=True)


if __name__ == "__main__":
    raise SystemExit(main())
