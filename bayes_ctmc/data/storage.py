"""Panel format 2: each table is an Arrow IPC stream in a uint8 variable, and labels are JSON."""

import json
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from .labels import decode_label, encode_label
from .migrations import FORMAT_1_LABEL_FIELDS, read_format_1
from .panel import Panel

FORMAT_VERSION = 2
LABEL_FIELDS = (*FORMAT_1_LABEL_FIELDS, "has_state_order", "withdrawal_label")


def panel_to_dataset(panel: Panel) -> xr.Dataset:
    """Serialize a panel to a dataset that netCDF stores exactly. The bytes are deterministic."""
    frames = {
        "intervals": panel.intervals,
        "covariates": panel.covariates,
        # Only the columns still in `covariates` are saved, so that deselected data stay private.
        "final_covariates": panel.final_covariates.filter(list(panel.covariates.columns)),
        "subjects": panel.subjects.to_frame(index=False),
        "withdrawal_counts": pd.DataFrame({"count": panel.withdrawal_counts}),
    }
    if len(panel.visit_values):
        frames["visit_values"] = panel.visit_values
    labels = {name: encode_label(getattr(panel, name)) for name in LABEL_FIELDS}
    censored = encode_label(tuple(panel.censored.items()))
    metadata = {"format": FORMAT_VERSION, "censored": censored, **labels}
    variables = {f"panel_{k}": (f"panel_{k}_byte", _write_frame(v)) for k, v in frames.items()}
    return xr.Dataset(variables, attrs={"panel": json.dumps(metadata)})


def panel_from_dataset(dataset: xr.Dataset) -> Panel:
    """Deserialize a panel of the current format or of format 1."""
    metadata = json.loads(dataset.attrs.get("panel", "{}"))
    if metadata.get("format") == 1:
        return read_format_1(dataset, metadata)
    if metadata.get("format") != FORMAT_VERSION:
        raise ValueError(
            f"The saved panel has format {metadata.get('format')}; this version of bayes_ctmc "
            f"reads formats 1 to {FORMAT_VERSION}. Open it with the version that saved it."
        )
    visit_values = dataset.get("panel_visit_values")
    return Panel(
        visit_values=pd.DataFrame() if visit_values is None else _read_frame(visit_values),
        intervals=_read_frame(dataset["panel_intervals"]),
        covariates=_read_frame(dataset["panel_covariates"]),
        final_covariates=_read_frame(dataset["panel_final_covariates"]),
        subjects=pd.Index(_read_frame(dataset["panel_subjects"]).iloc[:, 0]).rename(None),
        withdrawal_counts=_read_frame(dataset["panel_withdrawal_counts"])["count"].to_numpy(),
        censored=dict(decode_label(metadata["censored"])),
        **{name: decode_label(metadata[name]) for name in LABEL_FIELDS},
    )


def _write_frame(frame: pd.DataFrame) -> np.ndarray:
    """Write an IPC stream. Arrow has no mixed-type column, so Python objects become JSON."""
    columns = {str(index): column for index, (_, column) in enumerate(frame.items())}
    encoded = [key for key, column in columns.items() if _holds_objects(column)]
    for key in encoded:
        columns[key] = _map_labels(columns[key], lambda label: json.dumps(encode_label(label)))
    table = pa.Table.from_pandas(pd.DataFrame(columns, copy=False), preserve_index=False)
    layout = json.dumps([encode_label(tuple(frame.columns)), encoded, len(frame)])
    table = table.replace_schema_metadata({**table.schema.metadata, "layout": layout})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    return np.frombuffer(sink.getvalue(), np.uint8)


def _read_frame(variable: xr.DataArray) -> pd.DataFrame:
    table = pa.ipc.open_stream(pa.py_buffer(variable.to_numpy())).read_all()
    table.validate(full=True)
    names, encoded, row_count = json.loads(table.schema.metadata[b"layout"])
    frame = table.to_pandas().reindex(pd.RangeIndex(row_count))
    for key in encoded:
        frame[key] = _map_labels(frame[key], lambda text: decode_label(json.loads(text)))
    return frame.set_axis(list(decode_label(names)), axis=1)


def _holds_objects(column: pd.Series) -> bool:
    dtype = column.cat.categories.dtype if column.dtype == "category" else column.dtype
    return dtype.kind == "O" and not isinstance(dtype, pd.StringDtype)


def _map_labels(column: pd.Series, convert: Any) -> pd.Series:
    if column.dtype != "category":
        return pd.Series([convert(label) for label in column], column.index, dtype=object)
    categories = [convert(label) for label in column.cat.categories]
    return column.cat.rename_categories(pd.Index(categories, tupleize_cols=False))
