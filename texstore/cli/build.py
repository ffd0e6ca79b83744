"""Make a command of a function, from its signature and its docstring."""

import contextlib
import dataclasses
import inspect
import json
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import click

from texstore import api
from texstore.backends import choose_store
from texstore.cli.prefect_api import has_prefect_api
from texstore.flows import flow
from texstore.options import Option, read_meanings, read_options, read_sections
from texstore.reports import say, showing_progress

_FLAGS = {"sets": ["--set"], "k": ["-k", "--k"]}
_SHARED = read_meanings(api.open) | read_meanings(api.compact)
_PREFECT = "Run as a Prefect flow. By default it does if a Prefect API is configured."


class Output(NamedTuple):
    """What a command prints, unless that is a report's fields and its `summary()`."""

    value: Any  # with --json
    lines: Iterable[str]  # without it


def build_command(
    operation: Any,
    name: str | None = None,
    *,
    flags: Mapping[str, list[str]] = _FLAGS,
    call: Callable[..., Any] | None = None,
) -> click.Command:
    """Make a command of a function or a flow.

    Positional parameters become arguments, but for `store`. The others become options, named after them
    unless `flags` has other names. `call` runs in the function's place, with the same parameters.
    """
    is_flow = type(operation) is flow  # `isinstance` is not used, since on a flow it may import Prefect
    function = operation.plain if is_flow else operation
    options = read_options(function, _SHARED)
    arguments = [one for one in options if one.positional and one.name != "store"]
    spelled = {one.name: flags.get(one.name, [f"--{one.name.replace('_', '-')}"]) for one in options}
    spelled |= {one.name: [one.name.upper()] for one in arguments}

    def reword(text: str) -> str:
        return re.sub(r"`(\w+)`", lambda match: spelled.get(match[1], [match[0]])[-1], text)

    parameters = [_build_argument(one) for one in arguments]
    parameters += [
        _build_option(one, spelled[one.name], reword(one.meaning)) for one in options if one not in arguments
    ]
    if is_flow:
        parameters.append(click.Option(["--prefect/--no-prefect"], default=None, help=_PREFECT))
    if function.__annotations__["return"] != "None":
        meaning = "Print one JSON value; progress goes to standard error."
        parameters.append(click.Option(["--json", "as_json"], is_flag=True, help=meaning))

    def run(prefect: bool | None = None, as_json: bool = False, **values: Any) -> None:
        given = {key: value for key, value in values.items() if value not in (None, ())}
        if is_flow and (has_prefect_api() if prefect is None else prefect):
            with contextlib.redirect_stdout(sys.stderr):
                result = operation(**given | {"store": choose_store(given.get("store"))})
        else:
            with showing_progress():
                result = (call or function)(**given)
        _print_result(result, as_json)

    paragraphs = reword(read_sections(function)[""]).split("\n\n")
    paragraphs += [f"{one.name.upper()}: {reword(one.meaning)}" for one in arguments]
    # Click leaves the lines of a paragraph alone if it starts with a backspace.
    text = "\n\n".join(f"\b\n{part}" if part.startswith(" ") else part for part in paragraphs)
    sentence = paragraphs[0].partition(". ")[0].removesuffix(".") + "."  # Click would cut it to one line
    return click.Command(
        name or function.__name__, callback=run, params=parameters, help=text, short_help=sentence
    )


def _choose_type(option: Option) -> type:
    """The widest type that the option takes. The function reads a text that stands for a number."""
    return next(kind for kind in (str, float, int, bool) if kind in option.types)


def _build_argument(option: Option) -> click.Parameter:
    required, count = option.default is inspect.Parameter.empty, -1 if option.is_list else 1
    return click.Argument([option.name], type=_choose_type(option), required=required, nargs=count)


def _build_option(option: Option, flags: list[str], meaning: str) -> click.Parameter:
    if option.types == (bool,):
        both = flags[0] if option.default is False else f"{flags[0]}/--no-{flags[0][2:]}"
        return click.Option([both, option.name], is_flag=True, default=option.default, help=meaning)
    kind = option.kind.removesuffix("optional").strip(", ")
    words = re.findall(r"[\w-]+", kind)
    required = option.default is inspect.Parameter.empty
    if option.is_list:
        meaning += " Repeatable."
    elif not required and option.default is not None:
        meaning += f"  [default: {option.default}]"
    return click.Option(
        [*flags, option.name],
        type=_choose_type(option),
        multiple=option.is_list,
        required=required,
        metavar="|".join(words) if kind.startswith("{") else kind.rpartition(" ")[2].upper() or None,
        help=meaning,
    )


def _print_result(result: Any, as_json: bool) -> None:
    if result is None:
        return
    if as_json:
        print(json.dumps(result.value if isinstance(result, Output) else result, default=_to_json))
    else:
        say(result.lines if isinstance(result, Output) else result.summary())
    if not getattr(result, "ok", True):
        sys.exit(1)


def _to_json(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.tolist() if hasattr(value, "tolist") else str(value)
