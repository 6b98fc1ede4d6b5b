"""Rendering a template, its data and its scripts into one HTML file that can load no other resource."""

import gzip
import json
from base64 import b64encode
from hashlib import sha256
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ctxexp.io.csv_writer import write_text
from ctxexp.report.outputs import PAGE_FILE_NAME, open_output_directory

STATIC_DIRECTORY = Path(__file__).parent / "static"


def write_page(
    output_directory: Path, template_name: str, script_names: list[str], data: object, **context: Any
) -> Path:
    """Write report.html and return its path. The scripts receive `data`, and the template `context`."""
    plotly = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js"))).read_bytes()
    script = "\n".join(_read_static_file(name) for name in ("common.js", *script_names))
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    chunks = environment.get_template(template_name).generate(
        style=Markup(_read_static_file("page.css")),
        script=Markup(script),
        script_hashes=[b64encode(sha256(source).digest()).decode() for source in (script.encode(), plotly)],
        data=_encode_payload(json.dumps(data, separators=(",", ":"), allow_nan=False).encode()),
        plotly=_encode_payload(plotly),
        **context,
    )
    with open_output_directory(output_directory).write(PAGE_FILE_NAME) as temporary_path:
        write_text(temporary_path, chunks)
    return output_directory / PAGE_FILE_NAME


def to_json_numbers(values: Any, decimals: int = 2) -> list[float | None]:
    """Flatten and round `values`. NaN and infinities, which JSON lacks, become None."""
    rounded = np.asarray(values, np.float64).ravel().round(decimals)
    return np.where(np.isfinite(rounded), rounded, None).tolist()  # type: ignore[call-overload]


def _read_static_file(name: str) -> str:
    return (STATIC_DIRECTORY / name).read_text(encoding="utf-8")


def _encode_payload(content: bytes) -> str:
    """Compress with gzip and encode in base64, whose alphabet contains no HTML syntax."""
    return b64encode(gzip.compress(content, 5, mtime=0)).decode()
