"""What the store keeps of a session for the list, which must not have to read every record."""

from datetime import datetime
from functools import cache
from typing import Any, Self

from pydantic import TypeAdapter

from unsmear import Equalizer
from unsmear.link.settings import LinkSettings
from unsmear.results import Metrics, ModeSetting
from unsmear.settings import EqualizerSettings
from unsmear_client.protocol.rest import SessionInfo
from unsmear_service.sessions.record import FORMAT_VERSION, Stored

_METRICS = TypeAdapter(Metrics)


class Summary(Stored):
    """A session as it stood when its record was written."""

    version: int = FORMAT_VERSION
    name: str
    equalizer: EqualizerSettings
    link: LinkSettings | None
    running: bool
    while_watched: bool
    mode: ModeSetting
    streaming: bool
    samples: int
    metrics: dict[str, Any]
    failure: str | None = None
    race: str | None = None
    created: datetime | None = None

    @classmethod
    def of(cls, info: SessionInfo) -> Self:
        return cls.model_validate(dict(info) | {"metrics": _METRICS.dump_python(info.metrics)})

    def info(self, session_id: str) -> SessionInfo:
        """A metric that is newer than the summary has the value that it starts from."""
        return SessionInfo.model_validate(dict(self) | {"id": session_id, "metrics": _first_metrics() | self.metrics})


@cache
def _first_metrics() -> dict[str, Any]:
    return dict(_METRICS.dump_python(Equalizer().metrics))
