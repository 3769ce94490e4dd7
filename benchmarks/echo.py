"""The service's stack with no work in it: FastAPI on uvicorn, sending each binary message back. Takes a port."""

import sys

import uvicorn
from fastapi import FastAPI, WebSocket

app = FastAPI()


@app.get("/healthz")
async def health():
    return {"status": "ok"}


@app.websocket("/echo")
async def echo(socket: WebSocket):
    await socket.accept()
    async for message in socket.iter_bytes():
        await socket.send_bytes(message)


uvicorn.run(app, port=int(sys.argv[1]), ws="websockets-sansio", ws_per_message_deflate=False, log_level="error")
