"""Runs the application on uvicorn, from binding the port to saving on the way out."""

import asyncio
import gc
import logging
import os
import re
import secrets
import signal
import socket
import sys
from collections.abc import Callable
from typing import NoReturn

import uvicorn

from unsmear import Equalizer
from unsmear.jit.processors import require_fma
from unsmear_client.protocol.limits import MAX_MESSAGE_BYTES
from unsmear_service.api.app import create_app
from unsmear_service.api.transport import Connection
from unsmear_service.cluster.node import Node
from unsmear_service.settings import ServerSettings
from unsmear_service.stores import store_at
from unsmear_service.stores.base import Store, StoreError

_GRACE_SECONDS = 1  # for open requests, once the server is told to stop
_HEAD_START_SECONDS = 2  # a program that has started the server asks within that, and a person later
_OPEN_FILES = 24_000  # a stream for each of 10,000 sessions, and as many other connections
_SWITCH_SECONDS = 0.0005  # so that a thread at work in Python holds up the event loop only briefly
_TOKEN_BYTES = 24

logger = logging.getLogger(__name__)


def serve(settings: ServerSettings, announce: Callable[[str, str | None], None]) -> NoReturn:
    """Serve until SIGTERM or SIGINT. `announce` gets the URL, and the token if it is the server's own."""
    require_fma()
    _set_up_logging(settings.log_level)
    _raise_file_limit()
    # Freeing one large block teaches glibc to reuse such memory. Otherwise each block's arrays are faulted in anew.
    bytes(MAX_MESSAGE_BYTES)
    sys.setswitchinterval(_SWITCH_SECONDS)
    config = uvicorn.Config(
        "",
        ws=Connection,
        ws_max_size=MAX_MESSAGE_BYTES,
        ws_per_message_deflate=False,
        timeout_graceful_shutdown=_GRACE_SECONDS,
        lifespan="off",
        log_config=None,
        server_header=False,
    )
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=config.backlog)
    except OSError as error:
        raise OSError(f"{error.strerror}: choose another --port or --host") from None
    loop = (config.get_loop_factory() or asyncio.new_event_loop)()
    try:
        loop.run_until_complete(_run(settings, config, listener, announce))
    except StoreError as error:
        raise OSError(error.message) from None
    logging.shutdown()
    os._exit(0)  # all is saved, and a thread may be waiting for a compilation


async def token_for(settings: ServerSettings, store: Store) -> str | None:
    """The token that was given or, for a server that others can reach, the one that the store keeps."""
    if settings.token is not None or settings.is_private:
        return settings.token
    return await store.token(secrets.token_urlsafe(_TOKEN_BYTES))


async def _run(
    settings: ServerSettings,
    config: uvicorn.Config,
    listener: socket.socket,
    announce: Callable[[str, str | None], None],
) -> None:
    node = Node(store_at(settings.store, settings.allow_volatile_store), settings)
    server = uvicorn.Server(config)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)  # uvicorn raises the signal again when it has stopped
    await node.open()
    token = await token_for(settings, node.store)
    config.app = create_app(node, settings, token)
    logger.info("Node %s keeps its sessions in %s", node.name, node.store)
    announce(_url(listener), token if settings.token is None else None)
    warming = asyncio.create_task(_warm_up(node))
    await server.serve([listener])
    warming.cancel()
    await node.close()
    logger.info("Stopped")


async def _warm_up(node: Node) -> None:
    """Load the demo's kernels, and then that of most first sessions. Those that clients ask for go first."""
    await asyncio.sleep(_HEAD_START_SECONDS)
    # These are built behind any session that is being made, which thus gets to the compiler first.
    for equalizer in await node.workers.build(lambda: [Equalizer(complex_samples=True), Equalizer()]):
        await node.workers.kernels.idle()
        await node.workers.kernels.load(equalizer.kernel_name, equalizer.settings, with_link=True)
    # A full collection stalls every stream: keep numba's objects out of it.
    gc.freeze()


def _raise_file_limit() -> None:
    """The usual 1,024 open files are too few for a thousand streams."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _OPEN_FILES:
            resource.setrlimit(resource.RLIMIT_NOFILE, (_OPEN_FILES if hard < 0 else min(hard, _OPEN_FILES), hard))


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _AccessFilter(logging.Filter):
    """Keeps queries, where a careless client may put its token, and routine health checks out of the log."""

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = re.sub(r"\?\S*[^\s\"]", "", record.getMessage()), None
        return not re.search(r' /healthz HTTP/[\d.]+" 200$', record.msg)


def _set_up_logging(level: str) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)-7s %(message)s")
    logging.getLogger("unsmear_service").setLevel(level.upper())
    # At the level debug, uvicorn would log each socket's headers, the token among them.
    logging.getLogger("uvicorn.error").setLevel(max(logging.WARNING, logging.getLevelNamesMapping()[level.upper()]))
    logging.getLogger("uvicorn.access").setLevel(level.upper())
    logging.getLogger("uvicorn.access").addFilter(_AccessFilter())
