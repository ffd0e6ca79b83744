"""Read intervals, cron lines and time zones as people write them."""

from __future__ import annotations

import datetime
import difflib
import re
import zoneinfo
from typing import Any

from cronsim import CronSim, CronSimError
from prefect.schedules import Cron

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
