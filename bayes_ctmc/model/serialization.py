"""Conversion of immutable records to and from plain data that JSON and TOML can hold."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

_TYPE = "type"


@dataclasses.dataclass(frozen=True)
class RecordCodec:
    """Encodes the dataclasses in `record_types` by name, and constructs no other class.

    Fields with ``compare=False`` are not stored. A record that occurs several times is stored
    once, and afterwards by its number in order of completion.
    """

    record_types: Mapping[str, type]

    def encode(self, value: Any) -> Any:
        """Return `value` as dicts, lists, numbers and text."""
        names = {record_type: name for name, record_type in self.record_types.items()}
        record_numbers: dict[int, int] = {}

        def encode(value: Any) -> Any:
            match value:
                case np.generic():
                    return encode(value.item())
                case str() | int() | float():
                    return value
                case None:
                    return {_TYPE: "none"}
                case np.ndarray():
                    data = value.ravel().tolist()
                    return {
                        _TYPE: "array",
                        "dtype": value.dtype.name,
                        "shape": value.shape,
                        "data": data,
                    }
                case Mapping() if _TYPE not in value and all(isinstance(key, str) for key in value):
                    return {key: encode(item) for key, item in value.items()}
                case Mapping():
                    return {_TYPE: "mapping", "items": [encode(item) for item in value.items()]}
                case tuple() | list():
                    return [item if type(item) is float else encode(item) for item in value]
                case _ if id(value) in record_numbers:
                    return {_TYPE: "reference", "number": record_numbers[id(value)]}
                case _ if type(value) in names:
                    fields = (field.name for field in dataclasses.fields(value) if field.compare)
                    record = {name: encode(getattr(value, name)) for name in fields}
                    record_numbers[id(value)] = len(record_numbers)
                    return {
                        _TYPE: names[type(value)],
                        **record,
                        "number": record_numbers[id(value)],
                    }
            return str(value)

        return encode(value)

    def decode(self, data: Any) -> Any:
        """The inverse of `encode`; lists become tuples."""
        records: dict[Any, Any] = {}
        definitions = {
            item["number"]: item for item in self._find_records(data) if "number" in item
        }

        def decode(item: Any) -> Any:
            match item:
                case list() | tuple():
                    return tuple(part if type(part) is float else decode(part) for part in item)
                case {"type": "none"}:
                    return None
                case {"type": "array", "dtype": "bool" | "int64" | "float64" as dtype}:
                    return np.array(item["data"], dtype).reshape(item["shape"])
                case {"type": "mapping", "items": items}:
                    return dict(decode(items))
                case {"type": "reference", "number": number}:
                    return decode(definitions[number])
                case {"type": name, **fields} if name in self.record_types:
                    number = fields.pop("number", -id(item))
                    if number not in records:
                        arguments = {str(key): decode(field) for key, field in fields.items()}
                        records[number] = self.record_types[name](**arguments)
                    return records[number]
                case {"type": name}:
                    raise ValueError(
                        f"Unknown type {name!r}; expected one of {list(self.record_types)}."
                    )
                case dict():
                    return {key: decode(part) for key, part in item.items()}
            return item

        return decode(data)

    def _find_records(self, item: Any) -> list[dict[str, Any]]:
        """Return every encoded record, since TOML may put a reference before its definition."""
        children = item.values() if isinstance(item, dict) else item
        containers = (child for child in children if isinstance(child, dict | list))
        records = [record for child in containers for record in self._find_records(child)]
        is_record = isinstance(item, dict) and item.get(_TYPE) in self.record_types
        return [item, *records] if is_record else records
