"""The location of the built-in configs."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
CONFIG_DIRECTORY = (
    _PACKAGE_DIRECTORY / "configs"  # in a wheel
    if (_PACKAGE_DIRECTORY / "configs").is_dir()
    else _PACKAGE_DIRECTORY.parent / "configs"
)
