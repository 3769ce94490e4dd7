"""Bodies of the HTTP routes."""

from datetime import datetime
from functools import partial
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from unsmear.link.settings import LinkSettings
from unsmear.results import Metrics, ModeSetting
from unsmear.settings import EqualizerSettings


def _known(model: type[BaseModel], settings: Any) -> Any:
    """A server of a later release may have more settings than this one."""
    if not isinstance(settings, dict):
        return settings
    return {name: value for name, value in settings.items() if name in model.model_fields}


ReportedEqualizer = Annotated[EqualizerSettings, BeforeValidator(partial(_known, EqualizerSettings))]
ReportedLink = Annotated[LinkSettings, BeforeValidator(partial(_known, LinkSettings))]


class NewSession(BaseModel):
    """A session to create. With a link it runs by itself; without one a client pushes samples."""

    model_config = ConfigDict(extra="forbid")

    equalizer: EqualizerSettings = Field(default_factory=EqualizerSettings)
    link: LinkSettings | None = None
    name: str = Field("", max_length=100, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$", description="A label for people.")
    race: str | None = Field(None, pattern=r"^[\w-]{1,64}$", description="A key that the entrants of one race share.")
    running: bool = Field(True, description="Whether the link is sending.")
    while_watched: bool = Field(False, description="Let the link send only while it has a viewer or a stream.")


class SessionPatch(BaseModel):
    """Changes that are applied together, between two blocks. What is left out stays as it is."""

    model_config = ConfigDict(extra="forbid")

    mode: ModeSetting | None = None
    running: bool | None = None
    link: dict[str, Any] | None = Field(None, description="Link settings to change.", examples=[{"snr_db": 10}])


class SessionInfo(BaseModel):
    """A session as it stands."""

    id: str
    name: str
    equalizer: ReportedEqualizer
    link: ReportedLink | None
    running: bool
    while_watched: bool
    mode: ModeSetting = Field(description="The mode setting. The mode in force is in the metrics.")
    streaming: bool = Field(description="Whether a client holds the stream socket.")
    samples: int = Field(description="Samples taken so far: where a text client resumes after a restart.")
    metrics: Metrics
    failure: str | None = Field(None, description="Why the session has stopped, if an error has stopped it.")
    race: str | None = Field(None, description="The key that it shares with the other entrants of a race.")
    created: datetime | None = Field(None, description="When it was made; null if an earlier release made it.")


class Optimum(BaseModel):
    """The yardstick for a simulated link."""

    ber: float | None = Field(description="BER of a detector that is told the channel, or null if it is not known.")


class Convergence(BaseModel):
    """How soon a session on a simulated link converged."""

    symbols: int | None = Field(
        description="Symbols decided when the running MSE first reached 0.1. Null if it has not, or if a change of "
        "link or mode or an upload came first, or if finding it takes over 3 seconds."
    )
    searched: int = Field(description="Symbols from the start that have been looked at.")
    final: bool = Field(description="Whether the answer will stay as it is while the session runs on.")


class Health(BaseModel):
    """A node that can serve."""

    status: str = Field("ok", description="`unsaved` while the store refuses writes, as a full one does.")


class Problem(BaseModel):
    """The body of every refusal."""

    detail: str = Field(description="The cause, in words.")
    field: str | None = Field(None, description="The part of the body at fault, if one is.", examples=["link.snr_db"])
