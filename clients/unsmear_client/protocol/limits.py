"""The bounds that both ends of a connection know."""

MAX_MESSAGE_BYTES = 16 * 2**20
"""The largest WebSocket message."""

MAX_STATE_BYTES = 30 * 2**20
"""The largest uploaded state: above that of the largest model, and below what Redis passes between nodes, 32 MiB."""

MAX_TEXT_BYTES, MAX_TEXT_SAMPLES = 4 * 2**20, 2**18
"""The largest text message. Parsing and answering one holds up the server, which a binary frame does not."""

MAX_JSON_BYTES = 2**20
"""The largest JSON body of a request, which has room for the longest `frame`."""

MAX_BLOCK_SAMPLES = 2**20
"""The most samples in one block, of all inputs together."""

MAX_IN_FLIGHT = 64
"""The most blocks that a resumable stream may leave unacknowledged."""
