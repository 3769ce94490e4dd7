/** Python that feeds a session. It runs as it stands, on samples of the shape and type that the session takes. */

/** @import { Client } from "../client/unsmear.js" */
/** @import { EqualizerSettings, SessionInfo } from "../client/wire.d.ts" */

const SYMBOLS = "20_000";

/** Strings, numbers and lists of them are the same in Python as in JSON. @param {unknown} value */
const literal = (value) => (value === true ? "True" : JSON.stringify(value));

/**
 * @param {Client} client
 * @param {SessionInfo} info
 */
export function pythonToFeed({ url, token }, { id, equalizer }) {
  const [imported, ...making] = standIn(equalizer);
  return [
    ...(token ? ["from getpass import getpass"] : []),
    imported,
    "from unsmear_client import Client",
    "# Put your own samples here.",
    ...making,
    `with Client(${literal(url.replace(/\/$/, ""))}${token ? ', getpass("Token: ")' : ""}) as client:`,
    `    session = client.session(${literal(id)})`,
    "    for block in session.stream([(samples, reference)]):",
    "        print(block.metrics.ber)",
  ].join("\n");
}

/** An import, and the lines that make `samples` and `reference`. @param {EqualizerSettings} settings */
function standIn(settings) {
  const { modulation, priors, inputs, outputs, complex_samples, samples_per_symbol, sample_rate, preamble } = settings;
  const linkCanSend = inputs === 1 || (complex_samples !== false && (outputs === 1 || inputs === 2));
  if (!linkCanSend || sample_rate || preamble) {
    const shape = inputs > 1 ? `(${SYMBOLS}, ${inputs})` : SYMBOLS;
    const isComplex = complex_samples ?? Boolean(settings.dispersion);
    return ["import numpy as np", `samples, reference = np.zeros(${shape}, ${isComplex ? "complex" : "float"}), None`];
  }
  const signal = Object.entries({ modulation, priors, inputs, outputs, complex_samples });
  const keywords = signal.filter(([, value]) => value && value !== 1).map(([key, value]) => `${key}=${literal(value)}`);
  return [
    "from unsmear import Link",
    `samples, reference = Link(${keywords.join(", ")}).generate(${SYMBOLS})`,
    ...(samples_per_symbol === 1 ? [] : [`samples = samples.repeat(${samples_per_symbol}, axis=0)`]),
  ];
}
