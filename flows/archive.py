"""Read an archive file: the sources, the store, the cluster and the schedules that `texstore serve` runs."""

import dataclasses
import datetime
import difflib
import functools
import operator
import os
import re
import zoneinfo
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from cronsim import CronSim, CronSimError
from prefect.schedules import Cron
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictFloat,
    StrictInt,
    ValidationError,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)

from texstore.backends import Location, absolute, is_url
from texstore.catalogs import load_catalog
from texstore.errors import InputError, TexstoreError
from texstore.exports.formats import check_format
from texstore.exports.target import resolve_target
from texstore.options import Option, read_options
from texstore.pipeline.cluster.client import check_address
from texstore.pipeline.ingest.recipe import Recipe, resolve_sets
from texstore.settings import read_toml

from .export import export
from .ingest import ingest

_SECONDS = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}


def suggest(wrong: str, choices: list[str], otherwise: str) -> str:
    close = difflib.get_close_matches(wrong.casefold(), choices, n=1)
    return f"Did you mean {close[0]!r}?" if close else otherwise


def read_interval(text: Any) -> datetime.timedelta:
    match = re.fullmatch(r"\s*(\d{1,6}(?:\.\d{1,2})?)\s*([a-z]+)\s*", str(text).casefold())
    if not match or float(match[1]) * _SECONDS.get(match[2], 0) < 1:
        raise ValueError(
            f'{text!r} is not an interval of a second or more. Give a number and a unit: "15 minutes", '
            '"6 hours" or "1 day".'
        )
    seconds = float(match[1]) * _SECONDS[match[2]]
    if seconds > 90 * 86400:  # Prefect schedules only 100 days ahead
        raise ValueError(f"{text!r} is longer than 90 days. Use a cron line for that.")
    return datetime.timedelta(seconds=seconds)


def read_cron(text: str) -> str:
    line = " ".join(text.split()).casefold()
    try:
        if not line.startswith("@"):
            # Programs disagree on whether a sixth field, the seconds, comes first or last.
            if len(line.split()) != 5:
                raise ValueError(f"It has {len(line.split())} fields")
            CronSim(line, datetime.datetime.now())  # refuses days that never come, which Prefect takes
        Cron(line)
    except (CronSimError, ValueError) as error:
        raise ValueError(
            f"{text!r} is not a cron line. {error}. Give minute, hour, day, month and weekday: "
            '"30 3 * * *" is 03:30 each day.'
        ) from None
    return line


def read_zone(text: str) -> str:
    zones = {name.casefold(): name for name in zoneinfo.available_timezones()}
    if (zone := zones.get(text.strip().replace(" ", "_").casefold())) is None:
        hint = suggest(text, list(zones.values()), 'Give one such as "Europe/Berlin" or "UTC".')
        raise ValueError(f"there is no time zone {text!r}. {hint}")
    return zone


def _place(text: str, info: ValidationInfo) -> str:
    if not text.strip():
        raise ValueError("it is empty. Give a path or an s3:// URL.")
    if re.search(r"[\x00-\x1f]", text):
        raise ValueError("it holds a control character. Put a path with backslashes in single quotes.")
    assert info.context is not None
    return absolute(text if is_url(text) else os.path.join(info.context, os.path.expanduser(text)))


def _catalog(text: str, info: ValidationInfo) -> str:
    file = _place(text, info)
    # A bare name is one of texstore's own catalogs, unless a file beside the archive file has it.
    chosen = file if os.path.isfile(file) or re.search(r"[./\\]", text) else text
    try:
        load_catalog(chosen)
    except TexstoreError as error:
        raise ValueError(str(error)) from None
    return chosen


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Place = Annotated[str, AfterValidator(_place)]
_STRICT: dict[type, Any] = {int: StrictInt, float: StrictFloat}  # or true would pass for 1
Count = Annotated[int, Field(strict=True, ge=1)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, validate_default=True)
    shorthand: ClassVar[str | None] = None  # the key that a text in place of the table stands for

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, table: Any) -> Any:
        if cls.shorthand and isinstance(table, str):
            return {cls.shorthand: table}
        known = list(cls.model_fields)
        if not isinstance(table, dict):
            raise ValueError(f"it must be a table with some of these keys: {', '.join(known)}.")
        for key in table:
            if key in known:
                continue
            if cls is not Archive and key in Archive.model_fields:
                raise ValueError(f"{key!r} belongs at the top of the file, above the first [heading].")
            hint = suggest(key, known, f"The keys here are: {', '.join(known)}.")
            raise ValueError(f"there is no key {key!r}. {hint}")
        return table


class _Source(_Table):
    shorthand = "photos"

    photos: Place | None = None
    from_file: Place | None = None

    @property
    def name(self) -> str:
        return self.photos or self.from_file or ""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.name:
            raise ValueError("give photos (a folder) or from_file (a list of photos).")
        return self


class _RecipeTable(_Table):
    @model_validator(mode="after")
    def _check(self) -> Self:
        Recipe(**self.model_dump(exclude={"sets"}, exclude_none=True))
        resolve_sets(self.model_dump()["sets"])
        return self


def _declare_key(option: Option) -> Any:
    """Give the type and the default of the key that stands for an option."""
    kinds = [Place] if option.is_path else [_STRICT.get(kind, kind) for kind in option.types]
    one = functools.reduce(operator.or_, kinds)
    many: Any = Annotated[list[one], BeforeValidator(_listed)]  # type: ignore[valid-type]
    kind = many if option.is_list else one
    return (kind | None if option.default is None else kind), option.default


# Each option of ingest is a key of [recipe] or of [[sources]], unless the file has it elsewhere.
_KEYS = {option.name: _declare_key(option) for option in read_options(ingest.plain)}
_OF_RECIPE = {"sets", *(one.name for one in dataclasses.fields(Recipe))}
_NOT_OF_SOURCE = {*_OF_RECIPE, *_Source.model_fields, "store", "catalog", "workers", "scheduler"}
RecipeTable: Any = create_model(
    "RecipeTable", __base__=_RecipeTable, **{name: key for name, key in _KEYS.items() if name in _OF_RECIPE}
)
Source: Any = create_model(
    "Source", __base__=_Source, **{name: key for name, key in _KEYS.items() if name not in _NOT_OF_SOURCE}
)


class _Export(_Table):
    format: str
    out: Place

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = self.model_dump()
        check_format(self.format, for_tables=bool(given["table"] or given["sets"]), merge=given["merge"])
        resolve_target(self.out)
        return self


# A scheduled export is of the whole newest version. Each other option of export is a key of [[exports]].
_NOT_OF_EXPORT = {*_Export.model_fields, "store", "version", "since"}
Export: Any = create_model(
    "Export",
    __base__=_Export,
    **{one.name: _declare_key(one) for one in read_options(export.plain) if one.name not in _NOT_OF_EXPORT},
)


class ClusterTable(_Table):
    workers: Count | None = None
    scheduler: Annotated[str | None, AfterValidator(check_address)] = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.workers and self.scheduler:
            raise ValueError("give workers (local processes) or scheduler (a running cluster), not both.")
        return self


class Schedule(_Table):
    interval: Annotated[datetime.timedelta, BeforeValidator(read_interval)] | None = None
    cron: Annotated[str, AfterValidator(read_cron)] | None = None
    enabled: bool = True

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.enabled and (self.interval is None) == (self.cron is None):
            raise ValueError("give either interval or cron, or else enabled = false.")
        return self


class Schedules(_Table):
    timezone: Annotated[str, AfterValidator(read_zone)] = "UTC"
    update: Schedule = Schedule(interval="15 minutes")  # type: ignore[arg-type]
    retrain: Schedule = Schedule(interval="1 hour")  # type: ignore[arg-type]
    compact: Schedule = Schedule(cron="30 3 * * *")
    export: Schedule = Schedule(cron="0 4 * * *")


class PrefectTable(_Table):
    """The Prefect server that `texstore serve` starts if none is configured."""

    home: Place | None = None
    port: Annotated[int, Field(strict=True, ge=0, le=65535)] = 0

    @field_validator("home")
    @classmethod
    def _check_home(cls, home: str | None) -> str | None:
        if home and is_url(home):
            raise ValueError("it must be a folder on this machine.")
        return home


class Archive(_Table):
    store: Place = "texstore.zarr"
    catalog: Annotated[str, AfterValidator(_catalog)] | None = None
    sources: Annotated[list[Source], BeforeValidator(_listed)] = []
    exports: Annotated[list[Export], BeforeValidator(_listed)] = []
    recipe: RecipeTable = RecipeTable()
    cluster: ClusterTable = ClusterTable()
    schedules: Schedules = Schedules()
    prefect: PrefectTable = PrefectTable()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.sources:
            raise ValueError('it names no photos. Add the lines [[sources]] and photos = "FOLDER".')
        if "export" in self.schedules.model_fields_set and self.schedules.export.enabled and not self.exports:
            raise ValueError("it schedules an export but names none. Add [[exports]], with format and out.")
        return self

    def choose_options(self, source: Source) -> dict[str, Any]:
        """Give the keywords with which to ingest one of the sources."""
        return source.model_dump(exclude_none=True) | self.recipe.model_dump() | {"catalog": self.catalog}


def load_archive(path: Location) -> Archive:
    """Read and check the file. Its paths come back absolute; relative ones start at its folder."""
    file = Path(absolute(path))
    advice = "Text goes in straight quotes, and a path with backslashes in single ones."
    table = read_toml(file, "archive file", most_mib=1, advice=advice)
    try:
        return Archive.model_validate(table, context=str(file.parent))
    except ValidationError as error:
        # Not chained: pydantic's own message quotes the values, and one may be a URL with credentials.
        raise InputError(file, "\n".join(map(_explain, error.errors()[:10]))) from None


def _explain(fault: Any) -> str:
    where = "".join(f" #{step + 1}" if isinstance(step, int) else f".{step}" for step in fault["loc"])
    if fault["type"] == "value_error":
        reason = str(fault["ctx"]["error"])
    elif fault["type"] == "missing":
        reason = "this key is missing."
    else:
        value = "" if "://" in repr(fault["input"]) else f", not {fault['input']!r}"
        reason = f"{fault['msg'].replace('Input', 'it', 1)}{value}."
    return f"{where[1:]}: {reason}" if where else reason
