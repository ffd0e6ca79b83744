"""Complete the OpenAPI description, and write the page at /docs from it."""

import json
import re
import shlex
import tomllib
from importlib import resources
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
_EXAMPLE_QUERIES = {
    "search_by_photo": "k=5&box=0,0,64,64",
    "list_photos": "contains=sky:30%25&order=taken&limit=20",
    "list_months": "contains=sky",
    "list_concepts": "taken_from=2019",
    "list_labels": "concept=sky&limit=20",
    "suggest_regions": "kind=likely&concept=sky",
    "get_thumbnail": "size=480",
}


def describe_fields(openapi: dict[str, Any]) -> None:
    """Give the fields and parameters that have no description theirs from ``fields.toml``."""
    meanings = tomllib.loads((resources.files("texstore.web") / "fields.toml").read_text("utf-8"))
    groups = [(name, one.get("properties", {})) for name, one in openapi["components"]["schemas"].items()]
    for methods in openapi["paths"].values():
        groups += [
            ("", {one["name"]: one for one in method.get("parameters", ())}) for method in methods.values()
        ]
    for group, fields in groups:
        own = meanings["any"] | meanings.get(group, {})
        for name in fields.keys() & own.keys():
            fields[name].setdefault("description", own[name])


def write_request(openapi: dict[str, Any], path: str, method: str) -> str:
    """Write a whole curl command for a route."""
    operation = openapi["paths"][path][method]
    required = (one for one in operation.get("parameters", ()) if one["required"] and one["in"] == "query")
    query = _EXAMPLE_QUERIES.get(operation["operationId"]) or "&".join(f"{one['name']}=1" for one in required)
    address = re.sub("{.*?}", "0", path) + (f"?{query}" if query else "")
    words = ["curl -H @<(auth)", f'"$SERVER{address}"']
    if body := operation.get("requestBody", {}).get("content"):
        if name := re.search(r"schemas/(\w+)", json.dumps(body)):
            words += [
                "--json",
                shlex.quote(json.dumps(openapi["components"]["schemas"][name[1]]["examples"][0])),
            ]
        else:
            words.append("--data-binary @photo.jpg")
    if "image/jpeg" in operation["responses"].get("200", {}).get("content", {}):
        words.append("-o picture.jpg")
    return " ".join(words)


def render_reference(openapi: dict[str, Any], server: str) -> str:
    groups: dict[str, list[dict[str, Any]]] = {}
    for path, methods in openapi["paths"].items():
        for method, operation in methods.items():
            route = {"path": path, "method": method, "request": write_request(openapi, path, method)}
            groups.setdefault(operation["tags"][0], []).append(route | operation)
    environment = Environment(loader=PackageLoader("texstore.web", "."), autoescape=True)
    environment.filters |= {"kind": _describe_type, "prose": _mark_code}
    return environment.get_template("reference.html").render(
        openapi, groups=groups, server=shlex.quote(server)
    )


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
