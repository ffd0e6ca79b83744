"""The types of the arguments that several routes take."""

from __future__ import annotations

from typing import Annotated

from fastapi import Path
from pydantic import BaseModel, ConfigDict, Field

from texstore.web import limits

PathId = Annotated[int, Path(ge=0, le=limits.LARGEST_ID)]
Id = Annotated[int, Field(ge=0, le=limits.LARGEST_ID, strict=True)]
Ids = Annotated[list[Id], Field(min_length=1, max_length=limits.IDS)]
Text = Annotated[str, Field(max_length=limits.TEXT_LENGTH)]


class Asked(BaseModel):
    """A request's arguments. A misspelt one is refused: ignoring a filter would give wrong results."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Paged(Asked):
    offset: int = Field(0, ge=0, le=limits.LARGEST_ID)
    limit: int = Field(100, ge=1, le=limits.HITS)
