/** The client's side of a resumable stream: keep each frame until the server has saved it, and drop repeats. */

import { ServiceError } from "./errors.js";
import { encodeFrame } from "./frames.js";

/** @import { Connection } from "./connection.js" */
/** @import { Block, Chunk } from "./frames.js" */
/** @import { StreamMessage } from "./wire.d.ts" */
/** @typedef {StreamMessage | { type: "block", block: Block } | { type: "chunk", chunk: Chunk | null }} Message */

const IN_FLIGHT = 8;
const PATIENCE_MS = 60_000;

/**
 * @param {(query: () => string) => Connection<Message>} connect
 * @param {Iterable<Chunk> | AsyncIterable<Chunk>} [chunks]
 * @returns {AsyncGenerator<Block, void>}
 */
export async function* stream(connect, chunks) {
  const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const source = chunks && iterate(chunks);
  /** @type {{ position: number, frame: Uint8Array<ArrayBuffer> }[]} */
  let kept = [];
  let [sent, received, lostAt] = [0, 0, 0];
  let [begun, reading, flushed] = [false, false, false];

  const connection = connect(() => `format=binary&key=${key}${begun ? `&received=${received}` : ""}`);
  const complete = (/** @type {number} */ position) => flushed && received === sent && position === sent;
  const acknowledge = (/** @type {number} */ position) =>
    connection.send(JSON.stringify({ type: "ack", position, save: complete(position) }));

  try {
    for await (const message of connection.messages()) {
      if (message.type === "ready") {
        if (!begun) sent = received = message.position;
        [begun, lostAt] = [true, 0];
        for (const { position, frame } of kept) if (position >= message.position) connection.send(frame);
        if (complete(message.position)) acknowledge(sent);
      } else if (message.type === "chunk") {
        const frame = encodeFrame(message.chunk, sent, received);
        kept.push({ position: sent++, frame });
        if (!lostAt) connection.send(frame);
        [reading, flushed] = [false, !message.chunk];
      } else if (message.type === "block") {
        const { block } = message;
        if (block.position > received) yield block;
        received = Math.max(received, block.position);
        if (!source || complete(block.position)) acknowledge(block.position);
      } else if (message.type === "durable") {
        if (complete(message.position)) return;
        kept = kept.filter(({ position }) => position >= message.position);
      } else if (message.type === "disconnected") {
        lostAt ||= Date.now();
        if (!begun || Date.now() - lostAt > PATIENCE_MS) throw message.error;
      } else if (message.type === "error" || message.type === "unsaved") {
        throw new ServiceError(message.message, message.type === "error" ? 422 : 503);
      }
      if (source && !reading && !flushed && sent - received < IN_FLIGHT) {
        reading = true; // not awaited, so that blocks still arrive while a live source has nothing to give
        connection.include(source.next().then(({ value }) => ({ type: "chunk", chunk: value ?? null })));
      }
    }
  } finally {
    source?.return();
  }
}

/** @param {Iterable<Chunk> | AsyncIterable<Chunk>} chunks */
async function* iterate(chunks) {
  yield* chunks;
}
