"""The reader of panel format 1, which stored each column as netCDF variables."""

import json
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from .labels import decode_label
from .panel import INTERVAL_COLUMNS, Panel, create_intervals

FORMAT_1_LABEL_FIELDS = ("states", "unit", "exact_entry", "notes", "time_columns")


def read_format_1(dataset: xr.Dataset, metadata: dict[str, Any]) -> Panel:
    """Read a format 1 panel, which has no final covariates and whose state order is trusted."""
    variables = dataset.rename(subject_position="subject")
    intervals = create_intervals(**{name: variables[name].to_numpy() for name in INTERVAL_COLUMNS})
    columns = [_read_column(dataset, schema) for schema in metadata["columns"]]
    covariates = pd.DataFrame(dict(enumerate(columns)), index=intervals.index, copy=False)
    return Panel(
        intervals=intervals,
        covariates=covariates.set_axis(list(decode_label(metadata["names"])), axis=1),
        subjects=pd.Index(_read_column(dataset, metadata["subjects"])),
        censored=dict(decode_label(metadata["censored"])),
        **{name: decode_label(metadata[name]) for name in FORMAT_1_LABEL_FIELDS},
    )


def _read_column(dataset: xr.Dataset, schema: dict[str, Any]) -> pd.Series:
    values = dataset[schema["name"]].to_numpy()
    if schema["kind"] == "plain":
        dtype = np.dtype(schema["dtype"])
        column = pd.Series(values.view(dtype) if dtype.kind in "mM" else values.astype(dtype))
        zone = schema.get("zone")
        return column.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else column
    if schema["kind"] == "coded":
        levels = _read_column(dataset, schema["levels"])
        if schema["ordered"] is None:
            return levels.reindex(values).reset_index(drop=True)
        return pd.Series(pd.Categorical.from_codes(values, pd.Index(levels), schema["ordered"]))
    offsets = dataset[f"{schema['name']}_offset"].to_numpy()
    text = pa.LargeStringArray.from_buffers(len(offsets) - 1, *map(pa.py_buffer, (offsets, values)))
    text.validate(full=True)
    if schema["kind"] == "text":
        return pd.Series(text, dtype="str")
    labels = [decode_label(json.loads(item)) for item in text.to_pylist()]
    return pd.Series(labels, dtype=object if schema["object"] else None)
