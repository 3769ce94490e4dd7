"""What the store keeps of a session: a checkpoint, and the changes that were made after it.

A *position* counts the blocks that a client has pushed, or the symbols that a link has sent. It never goes back, not
even on a reset. Each change is pinned to one, so a replay from the checkpoint gives the same bits as the first run.

These models share nothing with the wire but the settings. A new field with a default needs nothing more. For any
other change, raise `FORMAT_VERSION` and add a step to `migration`.
"""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict

from unsmear.link.settings import LinkSettings
from unsmear.results import ModeSetting
from unsmear.settings import EqualizerSettings

FORMAT_VERSION = 2


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")


class SavedLink(Stored):
    symbol: int
    link: LinkSettings


class Start(Stored):
    """How an equalizer and its link started from their seeds."""

    link: LinkSettings
    mode: ModeSetting = "auto"
    until: int | None = None
    """The symbol at which the link or the mode was first changed."""


class SavedConditions(Stored):
    links: list[SavedLink] = []
    start: Start | None = None


class SavedHistory(Stored):
    points: dict[str, bytes] = {}
    """Each metric's column of little-endian float64, by name."""
    events: list[dict[str, Any]] = []
    origin: int = 0
    conditions: SavedConditions = SavedConditions()

    @classmethod
    def from_seeds(cls, link: LinkSettings | None) -> "SavedHistory":
        """That of a session which is new, or has been reset."""
        return cls(conditions=SavedConditions(start=link and Start(link=link)))


class Checkpoint(Stored):
    """An engine, between two blocks."""

    position: int = 0
    changes_applied: int = 0
    complex_samples: bool | None
    """As it was asked for. A reset starts from this and from the equalizer's other settings, whatever the defaults."""
    equalizer: bytes
    link: bytes | None
    history: SavedHistory = SavedHistory()


class Change(Stored):
    """What one REST call does to an engine."""

    number: int = 0
    position: int | None = None
    """Null until a broken stream's client has said how far it got."""
    mode: ModeSetting | None = None
    link: LinkSettings | None = None
    reset: bool = False
    state: bytes | None = None
    settings: EqualizerSettings | None = None
    """Those of `state`."""

    @property
    def replaces_equalizer(self) -> bool:
        return self.reset or self.state is not None

    def overrides(self, earlier: "Change") -> bool:
        """Whether a replay comes out the same without `earlier`, a change after which no sample was processed."""
        return (
            earlier.position == self.position
            and earlier.state is None
            and (self.reset or not earlier.reset)
            and (earlier.mode is None or self.mode is not None or self.reset)
            # A link's drift remembers each change, which matters only once its output may have been seen.
            and (earlier.link is None or (self.link is not None and self.position is None))
        )


class Record(Stored):
    """A whole session."""

    version: int = FORMAT_VERSION
    name: str
    running: bool
    while_watched: bool
    race: str | None = None
    created: datetime | None = None
    key: str | None = None
    """Names the resumable stream, open or broken, whose client may still need a replay."""
    failure: str | None = None
    """Why the session has stopped, if it has."""
    checkpoint: Checkpoint
    changes: tuple[Change, ...] = ()

    @property
    def runs_alone(self) -> bool:
        return self.checkpoint.link is not None and self.running and not self.while_watched and not self.failure

    @property
    def state_bytes(self) -> int:
        """The size of the saved equalizers in it, beside which the rest is small."""
        return len(self.checkpoint.equalizer) + sum(len(change.state or b"") for change in self.changes)

    def at(self, checkpoint: Checkpoint) -> "Record":
        """This record with a later checkpoint, and without the changes which that includes."""
        later = tuple(change for change in self.changes if change.number > checkpoint.changes_applied)
        return self.model_copy(update={"checkpoint": checkpoint, "changes": later})

    def plus(self, change: Change, position: int | None) -> "Record":
        """This record with one more change, which stays loose if there is no position to pin it at yet."""
        last = self.changes[-1].number if self.changes else self.checkpoint.changes_applied
        place = None if position is None else self._behind_changes(position)
        change = change.model_copy(update={"number": last + 1, "position": place})
        kept = (earlier for earlier in self.changes if not change.overrides(earlier))
        return self.model_copy(update={"changes": (*kept, change)})

    def pinned(self, position: int) -> "Record":
        """This record with its loose changes pinned at `position`."""
        place = {"position": self._behind_changes(position)}
        changes = (change.model_copy(update=place) if change.position is None else change for change in self.changes)
        return self.model_copy(update={"changes": tuple(changes)})

    def _behind_changes(self, position: int) -> int:
        return max([position, *(change.position or 0 for change in self.changes)])
