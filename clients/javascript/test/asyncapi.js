/** Read an AsyncAPI document from the standard input with the official parser, and print what it finds. */

import { Parser } from "@asyncapi/parser";
import { text } from "node:stream/consumers";

const { document, diagnostics } = await new Parser().parse(await text(process.stdin));
const faults = diagnostics
  .filter(({ severity }) => severity <= 1)
  .map(({ message, path }) => `${path.join("/")}: ${message}`);
console.log(
  JSON.stringify({
    faults,
    messages: document
      ?.messages()
      .all()
      .map((message) => message.id()),
  }),
);
