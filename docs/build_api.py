"""Write docs/api.md from the docstrings: python docs/build_api.py."""

import ast
import inspect
import re
from annotationlib import Format
from pathlib import Path
from typing import Any

import bayes_ctmc as bc

# Each section, with the layers whose public names it lists.
SECTION_LAYERS = {
    "Data": ["data"],
    "Models": ["model"],
    "Fitting and prediction": ["fitting", "inference", "results", "core"],
    "Generators": ["ctmc"],
    "Diagnostics": ["diagnostics"],
    "Report": ["report"],
}
SUBPACKAGE_TITLES = {"decision": "Decisions", "plots": "Plots"}
# The classes' public members, beyond the attributes that their docstrings list.
CLASS_MEMBERS = {
    "Analysis": ["generator"],
    "CreditCycle": [
        "compute_point_in_time",
        "compute_through_the_cycle",
        "forecast_generator",
        "summarize_parameters",
    ],
    "Estimate": ["aic", "generator", "parameter_count", "summary"],
    "Model": ["from_spec", "notes", "priors", "spec", "to_pymc"],
    "ModelSpec": ["from_json", "from_toml", "to_json", "to_toml"],
    "Panel": ["codes", "counts"],
}
# Classes that only the library constructs, and parameters that only it passes.
RESULT_CLASSES = {"CreditCycle", "Estimate", "FitWarning", "Panel"}
INTERNAL_PARAMETERS = {"self", "components", "stored_components", "sampled_strategies", "cache"}
INTRODUCTION = (
    "# API reference\n\nEvery public name is here; anything else may change between releases. "
    "The page is built from the docstrings by `docs/build_api.py`.\n"
)


def format_signature(member: Any) -> str:
    """Return the parameters with their defaults, and without annotations."""
    if not callable(member) or member.__name__ in RESULT_CLASSES:
        return ""
    signature = inspect.signature(member, annotation_format=Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name not in INTERNAL_PARAMETERS
    ]
    text = str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    return re.sub(r"<function (\w+).*?>", r"\1", text)


def format_entry(name: str, member: Any) -> str:
    """Return the Markdown for one public name, followed by that of its members."""
    summary, _, details = (inspect.getdoc(member) or "").partition("\n")
    body = f"{name}{format_signature(member)}\n{details}".rstrip()
    entries = [f"### {name}\n\n{summary}\n\n```text\n{body}\n```\n"]
    for attribute in CLASS_MEMBERS.get(getattr(member, "__name__", ""), ()):
        entries.append(format_entry(f"{name}.{attribute}", getattr(member, attribute)))
    return "\n".join(entries)


def group_public_names() -> dict[str, list[str]]:
    """Return the top-level names by section. A layer that has no section raises `KeyError`."""
    titles = {layer: title for title, layers in SECTION_LAYERS.items() for layer in layers}
    names: dict[str, list[str]] = {title: [] for title in SECTION_LAYERS}
    for node in ast.parse(Path(bc.__file__).with_suffix(".pyi").read_text()).body:
        if isinstance(node, ast.ImportFrom) and node.module:
            layer = node.module.partition(".")[0]
            names[titles[layer]] += [alias.name for alias in node.names]
    return names


def render_page() -> str:
    """Return the text of docs/api.md."""
    parts = [INTRODUCTION]
    for title, names in group_public_names().items():
        parts.append(f"## {title}\n")
        parts += [format_entry(f"bc.{name}", getattr(bc, name)) for name in sorted(names)]
    for package_name, title in SUBPACKAGE_TITLES.items():
        package = getattr(bc, package_name)
        parts.append(f"## {title}\n")
        for name in package.__all__:
            parts.append(format_entry(f"bc.{package_name}.{name}", getattr(package, name)))
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(render_page(), encoding="utf-8")
