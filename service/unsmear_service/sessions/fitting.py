"""Sees that an equalizer fits a session, and can take the samples of its link."""

from datetime import UTC, datetime

from unsmear import Equalizer, Link
from unsmear.analysis.matching import matched
from unsmear.errors import UnsmearError
from unsmear.link.settings import SIGNAL_SETTINGS, LinkSettings
from unsmear_client.protocol.rest import NewSession
from unsmear_service.sessions.record import Checkpoint, Record, SavedHistory


def first_record(new: NewSession) -> Record:
    """A new session, whose equalizer and link agree on the signal. Where both name a modulation, the first's holds."""
    settings, link = new.equalizer, new.link
    if link is not None:
        named, fixed = settings.model_fields_set, link.model_fields_set - {"modulation"}
        signal = {name: getattr(settings, name) for name in SIGNAL_SETTINGS if name in named - fixed}
        link = link.replace(**signal, complex_samples=link.complex_samples or bool(settings.complex_samples))
        settings = matched(settings, link, named)
    checkpoint = Checkpoint(
        complex_samples=settings.complex_samples,
        equalizer=Equalizer(settings).to_bytes(),
        link=None if link is None else Link(link).to_bytes(),
        history=SavedHistory.from_seeds(link),
    )
    return Record(
        name=new.name,
        running=new.running,
        while_watched=new.while_watched,
        race=new.race,
        created=datetime.now(UTC),
        checkpoint=checkpoint,
    )


def try_on_link(spare: Equalizer, link: LinkSettings) -> None:
    """Refuse an equalizer that what it has already seen unfits for the link, by giving it one of the link's symbols."""
    try:
        spare.process(*Link(link).generate(1))
    except UnsmearError as error:
        raise UnsmearError(f"this state cannot take the samples of the session's link: {error}") from None
