"""What can be asked of a session. Questions and answers are bytes, so that they can travel between nodes."""

from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from typing import Literal

from unsmear import Equalizer, Link
from unsmear.analysis.matching import check_match
from unsmear.link.settings import LinkSettings
from unsmear_client.protocol.rest import SessionInfo, SessionPatch
from unsmear_service.blame import Body, checked
from unsmear_service.refusal import RefusalError, refusing_bad_input
from unsmear_service.sessions.fitting import try_on_link
from unsmear_service.sessions.record import Change
from unsmear_service.sessions.session import Session
from unsmear_service.viewing.convergence import find_convergence
from unsmear_service.viewing.view import take_view

Action = Literal["describe", "patch", "reset", "delete", "state", "load", "view", "convergence", "hand_over"]


async def _describe(session: Session, _: bytes = b"") -> bytes:
    return session.info().model_dump_json().encode()


async def _patch(session: Session, body: bytes) -> bytes:
    patch = SessionPatch.model_validate_json(body)

    def change(info: SessionInfo) -> Change | None:
        link = checked(partial(_try_patch, info), patch.model_dump(exclude_none=True))
        return Change(mode=patch.mode, link=link) if patch.mode or link else None

    await session.change(change, patch.running)
    return await _describe(session)


def _try_patch(info: SessionInfo, patch: Body) -> LinkSettings | None:
    """On stand-ins, since a stored change must never fail. Gives the link's new settings, if the patch has any."""
    if "mode" in patch:
        Equalizer(info.equalizer).set_mode(patch["mode"])
    if "link" not in patch:
        return None
    if info.link is None:
        raise RefusalError(HTTPStatus.CONFLICT, "this session has no link: its samples are pushed")
    link = Link(info.link)
    link.update(**dict(LinkSettings.model_validate(dict(info.link) | patch["link"])))
    return link.settings


async def _reset(session: Session, _: bytes) -> bytes:
    await session.change(lambda _: Change(reset=True))
    return await _describe(session)


async def _delete(session: Session, _: bytes) -> bytes:
    await session.delete()
    return b""


async def _state(session: Session, _: bytes) -> bytes:
    async with session.turn:
        return await session.writer.packing(session.engine.equalizer.to_bytes)


async def _load(session: Session, state: bytes) -> bytes:
    workers, link = session.host.workers, session.engine.link
    with refusing_bad_input():
        spare = await workers.build(lambda: Equalizer.from_bytes(state))
        change = Change(state=state, settings=spare.settings, mode=spare.mode_setting)
        if link is not None:
            check_match(spare.settings, link.settings)
        if link is not None and link.settings.is_complex and not spare.samples_taken:
            await workers.admit_complex(spare.settings)
        else:
            await workers.kernels.admit(spare.kernel_name, spare.settings)
        if link is not None:
            await workers.run(lambda: try_on_link(spare, link.settings))
    await session.change(lambda _: change)
    return await _describe(session)


async def _hand_over(session: Session, key: bytes) -> bytes:
    """Let go, because a client wants to stream on another node."""
    await session.vacate(key.decode() or None)
    await session.release()
    return b""


ACTIONS: dict[str, Callable[[Session, bytes], Awaitable[bytes]]] = {
    "describe": _describe,
    "patch": _patch,
    "reset": _reset,
    "delete": _delete,
    "state": _state,
    "load": _load,
    "view": take_view,
    "convergence": find_convergence,
    "hand_over": _hand_over,
}
