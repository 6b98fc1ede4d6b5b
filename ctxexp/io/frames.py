"""DataFrames that are passed to the Python functions."""

from typing import Any

import numpy as np

from ctxexp.errors import InputError


def convert_frame(x: Any, source: str) -> Any:
    """Return the vectors of a DataFrame, without its name and label columns. Other values pass unchanged."""
    if not (hasattr(x, "columns") and hasattr(x, "iloc")):
        return x
    from ctxexp.io.dialect import TableOptions
    from ctxexp.io.roles import extract_vectors
    from ctxexp.io.table import Table

    header = [str(title) for title in x.columns]
    columns = [_convert_series(series) for _, series in x.items()]
    try:
        return extract_vectors(Table(source, header, columns), TableOptions()).values
    except InputError as error:  # the remedies for files are config keys, which Python functions do not take
        cause = str(error).rpartition("; ")[0]
        raise InputError(f"{cause}; pass the vectors alone, as frame[columns].to_numpy()") from None


def _convert_series(series: Any) -> np.ndarray:
    if series.dtype.kind not in "biuf":
        return series.astype(object).to_numpy(na_value=None)
    return (
        series.to_numpy() if isinstance(series.dtype, np.dtype) else series.to_numpy(float, na_value=np.nan)
    )
