"""The routes under /v1: thin handlers over the node."""

import contextlib
from http import HTTPStatus
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Depends, Query, Request, Response, WebSocket
from fastapi.openapi.models import Example
from fastapi.requests import HTTPConnection
from pydantic import BaseModel

from unsmear.link.settings import LinkSettings
from unsmear.settings import EqualizerSettings
from unsmear_client.protocol.limits import MAX_STATE_BYTES
from unsmear_client.protocol.rest import Convergence, NewSession, Optimum, Problem, SessionInfo, SessionPatch
from unsmear_service.api.streams import serve_stream
from unsmear_service.api.transport import connection_of
from unsmear_service.cluster.listing import describe_all
from unsmear_service.cluster.node import Node
from unsmear_service.refusal import RefusalError, refusing_bad_input
from unsmear_service.sessions.owner import Owner

DEMO = "demo"
BODIES: dict[str, type[BaseModel]] = {
    "create_session": NewSession,
    "change_session": SessionPatch,
    "work_out_optimum": LinkSettings,
}
"""The model of each route that takes JSON."""

# It retrains, because after a visitor has changed the channel a blind relock may come out shifted.
# Its samples are complex, so that it can be made to fade.
_DEMO_SESSION = NewSession(
    name="Demo",
    equalizer=EqualizerSettings(retrain=True),
    link=LinkSettings(snr_db=9, complex_samples=True),
    while_watched=True,
)
_EXAMPLES = {
    "link": Example(summary="A simulated link", value={"name": "At 12 dB", "link": {"channel": "paper", "snr_db": 12}}),
    "polarisations": Example(
        summary="Two polarisations", value={"link": {"modulation": "qpsk", "inputs": 2, "outputs": 2}}
    ),
    "pushed": Example(
        summary="For your samples", value={"equalizer": {"modulation": "bpsk", "training_symbols": 1000}}
    ),
}
_PATCH_EXAMPLES = {
    "mode": Example(summary="Stop learning", value={"mode": "frozen"}),
    "link": Example(summary="Change the link", value={"link": {"snr_db": 10}}),
}
_LINK_EXAMPLES = {"link": Example(summary="Proakis B at 12 dB", value={"channel": "proakis-b", "snr_db": 12})}
_BINARY = "application/octet-stream"
_STATE: dict[str, Any] = {"content": {_BINARY: {"schema": {"type": "string", "format": "binary"}}}}


async def _node(connection: HTTPConnection) -> Node:
    node: Node = connection.app.state.node
    return node


ThisNode = Annotated[Node, Depends(_node)]

router = APIRouter(
    prefix="/v1",
    responses={
        "4XX": {"model": Problem, "description": "Refused. Nothing has changed."},
        503: {"model": Problem, "description": "The store has failed, or the server is stopping: try again."},
    },
)


def _json(body: bytes) -> Response:
    return Response(body, media_type="application/json")


@router.post("/sessions", status_code=HTTPStatus.CREATED)
async def create_session(
    node: ThisNode,
    request: Request,
    response: Response,
    new: Annotated[NewSession | None, Body(openapi_examples=_EXAMPLES)] = None,
) -> SessionInfo:
    """With a link the session runs by itself. Without one, a client pushes samples to its `stream` socket."""
    info = await node.create(new or NewSession())
    if await request.is_disconnected():  # it left while the kernel compiled, so nobody will learn the id
        await node.delete(info.id)
    response.headers["Location"] = f"/v1/sessions/{info.id}"
    return info


@router.get("/sessions")
async def list_sessions(node: ThisNode) -> list[SessionInfo]:
    """Every session, oldest first."""
    return await describe_all(node)


@router.post("/demo", response_model=SessionInfo)
async def open_demo(node: ThisNode) -> Response:
    """The simulated link that all visitors share. It is made if need be, and runs while somebody watches."""
    with contextlib.suppress(RefusalError):
        return _json(await node.call(DEMO, "describe"))
    try:
        await node.create(_DEMO_SESSION, DEMO)
    except RefusalError:
        if await node.store.lease(DEMO) is None:  # otherwise another visitor was quicker
            raise
    return _json(await node.call(DEMO, "describe"))


@router.get("/sessions/{session_id}", response_model=SessionInfo)
async def get_session(node: ThisNode, session_id: str) -> Response:
    """The session's settings and metrics."""
    return _json(await node.call(session_id, "describe"))


@router.patch("/sessions/{session_id}", response_model=SessionInfo)
async def change_session(
    node: ThisNode, session_id: str, patch: Annotated[SessionPatch, Body(openapi_examples=_PATCH_EXAMPLES)]
) -> Response:
    """Set the mode, pause or start the link, or change it. The change is durable when this returns."""
    with refusing_bad_input():
        body = patch.model_dump_json().encode()
    return _json(await node.call(session_id, "patch", body))


@router.delete("/sessions/{session_id}", status_code=HTTPStatus.NO_CONTENT)
async def delete_session(node: ThisNode, session_id: str) -> None:
    """Remove the session and close its sockets."""
    await node.delete(session_id)


@router.post("/sessions/{session_id}/reset", response_model=SessionInfo)
async def reset_session(node: ThisNode, session_id: str) -> Response:
    """Start again: new weights, mode `auto`, indices from 0, and the link from its seed."""
    return _json(await node.call(session_id, "reset"))


@router.get("/sessions/{session_id}/state", response_class=Response, responses={200: _STATE})
async def download_state(node: ThisNode, session_id: str) -> Response:
    """The bytes of `Equalizer.to_bytes()`."""
    state = await node.call(session_id, "state")
    disposition = f'attachment; filename="{session_id}.unsmear"'
    return Response(state, media_type=_BINARY, headers={"Content-Disposition": disposition})


@router.put(
    "/sessions/{session_id}/state",
    response_model=SessionInfo,
    openapi_extra={"requestBody": _STATE},
    max_body_size=MAX_STATE_BYTES,
)
async def upload_state(node: ThisNode, session_id: str, request: Request) -> Response:
    """Put a saved equalizer, with its settings, in place of the session's."""
    return _json(await node.call(session_id, "load", await request.body()))


@router.get("/sessions/{session_id}/optimum")
async def get_optimum(node: ThisNode, session_id: str) -> Optimum:
    """The least BER that any receiver could reach on the session's link as it is now."""
    link = SessionInfo.model_validate_json(await node.call(session_id, "describe")).link
    return Optimum(ber=None if link is None else await node.workers.optimum_ber(link))


@router.post("/optimum")
async def work_out_optimum(
    node: ThisNode, link: Annotated[LinkSettings, Body(openapi_examples=_LINK_EXAMPLES)]
) -> Optimum:
    """The least BER that any receiver could reach on a link, such as one in a session's history."""
    return Optimum(ber=await node.workers.optimum_ber(link))


@router.get("/sessions/{session_id}/convergence", response_model=Convergence)
async def get_convergence(node: ThisNode, session_id: str) -> Response:
    """The symbol at which the running MSE first reached 0.1, found by running the session's start again."""
    return _json(await node.call(session_id, "convergence"))


@router.websocket("/sessions/{session_id}/stream")
async def stream(
    socket: WebSocket,
    node: ThisNode,
    session_id: str,
    form: Annotated[Literal["text", "binary"], Query(alias="format")] = "text",
    key: Annotated[str | None, Query(min_length=1, max_length=64)] = None,
    received: Annotated[int | None, Query(ge=0, le=2**62)] = None,
) -> None:
    binary, is_connected = form == "binary" or key is not None, connection_of(socket.scope).check_peer
    owner = Owner(binary=binary, key=key, received=received if key else None, is_connected=is_connected)
    await serve_stream(socket, node, session_id, owner)


@router.websocket("/sessions/{session_id}/watch")
async def watch(socket: WebSocket, session_id: str) -> None:
    await socket.app.state.viewers.serve(socket, session_id)
