// Stream a signal through the service from Node 22, or from Node 20 with --experimental-websocket.

import { Client } from "../clients/javascript/src/unsmear.js";

/** Random bits through an echo, with noise. */
function* chunks() {
  let previous = 0;
  for (let chunk = 0; chunk < 20; chunk++) {
    const reference = Uint8Array.from({ length: 5000 }, () => (Math.random() < 0.5 ? 0 : 1));
    const samples = Float32Array.from(reference, (bit) => {
      const echo = 0.9 * previous;
      previous = 2 * bit - 1;
      return previous + echo + 0.7 * (Math.random() - 0.5);
    });
    yield { samples, reference };
  }
}

const client = new Client(process.env.UNSMEAR_URL, { token: process.env.UNSMEAR_TOKEN });
const session = await client.create({ equalizer: { training_symbols: 2000 } });
let metrics;
for await (const block of session.stream(chunks())) metrics = block.metrics;
console.log(`${metrics.bit_errors} errors in ${metrics.bits} bits`);
await session.delete();
