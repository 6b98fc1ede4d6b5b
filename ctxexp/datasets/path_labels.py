"""Labels that are derived from the paths of images: subdirectories, or re-identification file names."""

import re
from dataclasses import replace
from typing import Literal

import numpy as np

from ctxexp.datasets.items import Items
from ctxexp.errors import InputError, format_parameter, format_truncated_list

LabelsFrom = Literal["auto", "top", "parent", "reid", "none"]

SPLIT_WORD = re.compile(
    r"(?<![a-z])(train|test|val|dev|quer|galler|probe|database)(?:ing|id|idation|y|ies|set|s)?(?![a-z])"
)
REID_FILE_NAME = re.compile(r"(?:^|/)(-?\d+)_c(\d+)[^/]*$")
"""The file names of Market-1501, DukeMTMC and VeRi, such as 0002_c1s1_000451_03.jpg."""


def label_by_path(items: Items, rule: LabelsFrom, gallery_classes: set[str]) -> Items:
    """Return `items` with the labels that `rule` derives. `gallery_classes` is empty for the gallery."""
    names = list(items.names or ())
    if rule == "reid":
        return _label_by_file_name(items, names)
    directories = [name.split("/")[:-1] for name in names]
    if rule == "auto":
        directories = _strip_outer_directories(directories, gallery_classes, items.source)
    if rule == "none" or not any(directories):
        if rule == "auto" and all(map(REID_FILE_NAME.search, names)):
            setting = format_parameter("dataset.labels_from", "reid")
            return items.add_warning(f"The file names contain identities and cameras, which {setting} reads.")
        return items
    if unlabeled := [name for name, parts in zip(names, directories, strict=True) if not parts]:
        return items.add_warning(
            "The subdirectories are not taken as classes, since some images are outside them: "
            f"{format_truncated_list(unlabeled)}."
        )
    labels = np.array([parts[-1 if rule == "parent" else 0] for parts in directories])
    items = replace(items, labels=labels, origins=items.origins | {"label": "subdirectories"})
    if rule == "auto" and any(len(parts) > 1 for parts in directories):
        setting = format_parameter("dataset.labels_from", "parent")
        return items.add_warning(
            f"Classes are the outer subdirectories, such as {labels[0]}; {setting} takes the inner."
        )
    return items


def _label_by_file_name(items: Items, names: list[str]) -> Items:
    matches = [REID_FILE_NAME.search(name) for name in names]
    if invalid_names := [name for name, match in zip(names, matches, strict=True) if not match]:
        raise InputError(
            f"{items.source}: {format_truncated_list(invalid_names)} not named like 0002_c1s1.jpg; "
            f"set {format_parameter('dataset.labels')}"
        )
    labels, cameras = (np.array([str(int(match[group])) for match in matches if match]) for group in (1, 2))
    origins = items.origins | dict.fromkeys(("label", "camera"), "file names")
    return replace(items, labels=labels, cameras=cameras, origins=origins)


def _strip_outer_directories(
    directories: list[list[str]], gallery_classes: set[str], source: str
) -> list[list[str]]:
    """Remove the levels that contain everything, or that only split the set, as train and test do."""
    while all(directories):
        outer_names = sorted({parts[0] for parts in directories})
        if not gallery_classes.isdisjoint(outer_names):
            break
        splits = {name: match[1] for name in outer_names if (match := SPLIT_WORD.search(name.lower()))}
        has_splits = len(set(splits.values())) > 1  # classes may be freight_train and passenger_train
        if has_splits and len(splits) < len(outer_names) <= 2 * len(splits):
            raise InputError(
                f"{source}: the subdirectories {format_truncated_list(outer_names)} may be splits or "
                f"classes; set {format_parameter('dataset.labels_from')} to top, parent, reid or none"
            )
        if len(outer_names) > (len(splits) if has_splits else 1):
            break
        directories = [parts[1:] for parts in directories]
    return directories
