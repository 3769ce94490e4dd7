"""One look at a session, taken on the node that holds it and shared by all its viewers."""

import time

from pydantic import BaseModel

from unsmear_client.protocol.messages import HistoryMessage, SessionMessage, Update
from unsmear_service.sessions.encoding import to_brief_numbers
from unsmear_service.sessions.session import Session
from unsmear_service.viewing.channels import Stamp, fitted_channels
from unsmear_service.viewing.history import Cursor


class ViewQuestion(BaseModel):
    cursor: Cursor | None
    with_history: bool
    channel_stamp: Stamp | None


class View(BaseModel):
    """The messages for a session's viewers, ready to send."""

    cursor: Cursor
    channel_stamp: Stamp | None
    settings: str
    """Changes whenever viewers need `session` again."""
    session: str
    history: str | None
    """What comes before the points and events of `update`."""
    update: str


async def take_view(session: Session, body: bytes) -> bytes:
    """Answer a `ViewQuestion` with a `View`."""
    question = ViewQuestion.model_validate_json(body)
    session.watched_at = time.monotonic()
    session.bell.ring()
    fitted = await fitted_channels(session)
    async with session.turn:
        info, history = session.info(), session.engine.history
        newest, end = session.engine.recent.newest(session.engine.settings), history.end
        cursor = question.cursor if question.cursor and question.cursor.edition == end.edition else end
        points, events = history.after(cursor)
        earlier = history.up_to(cursor) if question.with_history or cursor is end else None
        links = history.conditions.links(cursor.links, end.links)
        earlier_links = history.conditions.links(0, cursor.links) if earlier else []
    update = Update.model_construct(
        metrics=info.metrics,
        start=newest.start,
        decisions=newest.decisions.tolist(),
        soft=to_brief_numbers(newest.soft),
        reference=newest.reference.tolist(),
        received=to_brief_numbers(newest.received),
        points=points,
        events=events,
        links=links,
        channel=fitted.channels if earlier or fitted.stamp != question.channel_stamp else None,
    )
    view = View(
        cursor=end,
        channel_stamp=fitted.stamp,
        settings=info.model_dump_json(exclude={"metrics", "samples"}),
        session=SessionMessage(session=info).model_dump_json(),
        history=earlier and HistoryMessage(points=earlier[0], events=earlier[1], links=earlier_links).model_dump_json(),
        update=update.model_dump_json(),
    )
    return view.model_dump_json().encode()
