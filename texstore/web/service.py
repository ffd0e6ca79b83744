"""The state that the routes share."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from typing import Annotated

import anyio
from fastapi import Depends, Request

from texstore.web import limits
from texstore.web.live import LiveStore
from texstore.web.metrics import Metrics
from texstore.web.retrain import Retrainer


@dataclass
class Service:
    live: LiveStore
    retrainer: Retrainer
    metrics: Metrics = field(default_factory=Metrics)
    # Commits that race are all kept, but each loser writes its rows again.
    labelling: threading.Lock = field(default_factory=threading.Lock)
    decoders: anyio.CapacityLimiter = field(default_factory=lambda: anyio.CapacityLimiter(limits.DECODERS))
    uploads: anyio.Semaphore = field(default_factory=lambda: anyio.Semaphore(limits.UPLOADS_AT_ONCE))


async def _find_service(request: Request) -> Service:  # async, which spares a trip to a thread
    return request.app.state.service


Served = Annotated[Service, Depends(_find_service)]
