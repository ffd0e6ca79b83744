"""The OpenAPI page, rendered here: Swagger UI would load its scripts from another site."""

from __future__ import annotations

import json
import re
from typing import Any

from jinja2 import Environment, PackageLoader
from markupsafe import Markup, escape

_BOUNDS = {
    "minimum": "from {:,.10g}",
    "exclusiveMinimum": "over {:,.10g}",
    "maximum": "up to {:,.10g}",
    "maxItems": "at most {:,} items",
}
_NO_REAL_BOUND = 2**50


def render_reference(openapi: dict[str, Any]) -> str:
    groups: dict[str, list[dict[str, Any]]] = {}
    for path, methods in openapi["paths"].items():
        for method, operation in methods.items():
            groups.setdefault(operation["tags"][0], []).append({"path": path, "method": method, **operation})
    environment = Environment(loader=PackageLoader("texstore.web", "."), autoescape=True)
    environment.filters |= {"kind": _describe_type, "prose": _mark_code}
    return environment.get_template("reference.html").render(openapi, groups=groups)


def _mark_code(text: str) -> Markup:
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _describe_type(schema: dict[str, Any]) -> Markup:
    if "$ref" in schema:
        return Markup('<a href="#{0}">{0}</a>').format(schema["$ref"].rpartition("/")[2])
    if "anyOf" in schema:
        kind = Markup(" or ").join(map(_describe_type, schema["anyOf"]))
    elif "enum" in schema or "const" in schema:
        kind = escape(" | ".join(map(json.dumps, schema.get("enum") or [schema["const"]])))
    elif "items" in schema:
        kind = Markup("[{}]").format(_describe_type(schema["items"]))
    else:
        kind = escape(schema.get("format") or schema.get("type", "any"))
    notes = [
        words.format(schema[key])
        for key, words in _BOUNDS.items()
        if schema.get(key, _NO_REAL_BOUND) < _NO_REAL_BOUND
    ]
    if schema.get("default") not in (None, "", []):
        notes.append(f"default {json.dumps(schema['default'])}")
    return kind + Markup(" <small>({})</small>").format(", ".join(notes)) if notes else kind
