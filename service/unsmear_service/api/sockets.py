"""What the two sockets share: the handshake, and turning a refusal into a close code."""

import contextlib
from collections.abc import AsyncIterator

from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from unsmear_client.protocol.closing import SERVICE_CODES
from unsmear_service import monitoring
from unsmear_service.api.transport import connection_of
from unsmear_service.refusal import RefusalError

SUBPROTOCOL = "unsmear"
_MAX_REASON_BYTES = 123  # what a close frame holds


async def accept(socket: WebSocket) -> None:
    # A browser fails the connection unless one of the subprotocols that it offered is chosen.
    await socket.accept(SUBPROTOCOL if SUBPROTOCOL in socket.scope["subprotocols"] else None)


@contextlib.asynccontextmanager
async def closing_on_refusal(socket: WebSocket) -> AsyncIterator[None]:
    """A refusal is given after the upgrade, since a browser cannot read the status of a failed one."""
    with contextlib.suppress(WebSocketDisconnect):
        try:
            yield
        except RefusalError as refusal:
            monitoring.REFUSALS.labels(int(refusal.status)).inc()
            if socket.application_state == WebSocketState.CONNECTING:
                await accept(socket)
            if connection_of(socket.scope).is_open():
                reason = refusal.message.encode()[:_MAX_REASON_BYTES].decode(errors="ignore")
                await socket.close(SERVICE_CODES + refusal.status, reason)
