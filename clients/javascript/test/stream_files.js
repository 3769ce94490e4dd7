/** Stream the files `samples` and `labels` through a session. Halfway, wait for the standard input to end. */

import { appendFileSync, readFileSync } from "node:fs";
import { text } from "node:stream/consumers";
import { Client } from "../src/unsmear.js";

const CHUNK = 3000;
const samples = new Float32Array(Uint8Array.from(readFileSync("samples")).buffer);
const labels = readFileSync("labels");

function* chunks() {
  for (let start = 0; start < samples.length; start += CHUNK) {
    yield { samples: samples.subarray(start, start + CHUNK), reference: labels.subarray(start, start + CHUNK) };
  }
}

const client = new Client(process.env.UNSMEAR_URL, { token: process.env.UNSMEAR_TOKEN });
const session = await client.session(process.argv[2]);
for await (const { decisions, soft, position } of session.stream(chunks())) {
  appendFileSync("decisions", decisions);
  appendFileSync("soft", soft);
  if (position === samples.length / CHUNK / 2) {
    console.log("halfway");
    await text(process.stdin);
  }
}
