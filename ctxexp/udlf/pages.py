"""The numbered HTML pages of OUTPUT_RK_FORMAT = HTML."""

from collections.abc import Mapping, Sequence
from itertools import batched
from pathlib import Path

import numpy as np

from ctxexp.udlf.config import Config
from ctxexp.udlf.files import write_lines


def write_pages(
    config: Config, names: Sequence[str], labels: np.ndarray | None, stages: Mapping[str, np.ndarray]
) -> None:
    """Write the top of each query's lists. `stages` maps a row title to int32 [item_count, depth]."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("ctxexp.udlf"), autoescape=True, trim_blocks=True, undefined=StrictUndefined
    )
    render_image = vars(environment.get_template("image.html").module)["render_image"]
    # INPUT_IMAGES_PATH is a string prefix, so it may end in the start of a file name.
    urls = (Path(config["INPUT_IMAGES_PATH"] + name).absolute().as_uri() for name in names)
    pages = list(batched(range(len(names)), config["OUTPUT_HTML_RK_PER_FILE"] or len(names), strict=False))
    context = {
        "names": names,
        "images": [render_image(url, name) for url, name in zip(urls, names, strict=True)],
        "classes": labels.tolist() if labels is not None and config["OUTPUT_HTML_RK_COLORS"] else None,
        "stages": {title: lists[:, : config["OUTPUT_HTML_RK_SIZE"]] for title, lists in stages.items()},
        "page_count": len(pages),
    }
    template = environment.get_template("page.html")
    for page_number, queries in enumerate(pages, 1):
        html = template.render(context, page_number=page_number, queries=queries)
        write_lines(Path(f"{config['OUTPUT_FILE_PATH']}{page_number}.html"), [html])
