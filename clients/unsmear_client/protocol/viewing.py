"""The client's side of the watch socket, without I/O."""

from unsmear_client.protocol.messages import HistoryMessage, SessionMessage, Update, read_reply
from unsmear_client.protocol.rest import SessionInfo


class Viewing:
    """Folds the messages that have piled up into the newest update, so that a slow reader does not fall behind."""

    def __init__(self, session: SessionInfo) -> None:
        self.session = session
        self.history = HistoryMessage(points=[], events=[])
        self.update: Update | None = None

    def receive(self, message: str | bytes) -> None:
        match read_reply(message):
            case SessionMessage(session=session):
                self.session = session
            case HistoryMessage() as history:
                self.history, self.update = history, None
            case Update() as update:
                if self.update is not None:
                    update.points[:0], update.events[:0] = self.update.points, self.update.events
                    update.links[:0] = self.update.links
                    update.channel = update.channel or self.update.channel
                self.update = update

    def take(self) -> Update:
        update, self.update = self.update, None
        assert update is not None
        return update
