/** Figures and names as the page shows them. */

/** @import { Point, SessionInfo } from "./client/wire.d.ts" */

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const grouped = new Intl.NumberFormat("en");
const listed = new Intl.ListFormat("en-GB");

/** A billion bits a second would take a quarter of an hour to show one error at this rate. */
const LEAST_RATE = 1e-12;

export const MODES = { training: "Training", decision_directed: "Decision-directed", frozen: "Frozen", blind: "Blind" };

/** @param {string} text */
const minus = (text) => text.replaceAll("-", "−");

/** @param {number} value */
export const count = (value) => grouped.format(value);

/** @param {number} value */
export const short = (value) => minus(compact.format(value).replace("K", "k").replace("B", "G"));

/** @param {number} value */
export const figure = (value) => minus(String(Number(value.toPrecision(3))));

/** @param {number} power */
export const toDecibels = (power) => 10 * Math.log10(Math.max(power, 1e-12));

/** @param {number} level */
export const decibels = (level) => `${minus(level.toFixed(1))} dB`;

/**
 * The least number, of these steps times a power of ten, that is no less than the value.
 * @param {number} value
 * @param {number[]} steps from 1 to 10
 */
export function roundUp(value, steps) {
  const decade = 10 ** Math.floor(Math.log10(value));
  return decade * (steps.find((step) => step * decade >= value) ?? 10);
}

/**
 * An error rate.
 * @param {number | null | undefined} rate
 * @param {number} [digits]
 */
export function errorRate(rate, digits = 1) {
  if (rate == null) return "–";
  return rate === 0 ? "0" : minus(rate.toExponential(digits).replace("e+0", ""));
}

/** An error rate that was worked out and not counted, and so can be absurdly small. @param {number} rate */
export const predictedRate = (rate) => (rate < LEAST_RATE ? `< ${errorRate(LEAST_RATE, 0)}` : errorRate(rate));

/** The count over the latest known symbols, or the estimate if there are none. @param {Point} point */
export const recentBer = ({ recent_ber, estimated_ber }) =>
  recent_ber === null ? predictedRate(estimated_ber) : errorRate(recent_ber);

/** A link's fading, in cycles a symbol. @param {number | null} spread */
export const dopplerSpread = (spread) => (spread === null ? "off" : errorRate(spread));

/** @param {string[]} names */
export const quoted = (names) => listed.format(names.map((name) => `“${name}”`));

/**
 * @param {number} number
 * @param {string} noun
 */
export const plural = (number, noun) =>
  `${number < 1e5 ? count(number) : short(number)} ${noun}${number === 1 ? "" : "s"}`;

/** The time of day if it is today, and else the date too. @param {string | null} moment */
export function timeOf(moment) {
  if (!moment) return "";
  const date = new Date(moment);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString("en-GB", { dateStyle: today ? undefined : "short", timeStyle: "medium" });
}

/** For a question before something is lost. @param {{ info: SessionInfo }[]} sessions */
export const streamWarning = (sessions) =>
  sessions.some(({ info }) => info.streaming) ? " A program is streaming on it now." : "";

/** @param {SessionInfo} info */
export const nameOf = (info) => info.name || info.id;

/** @param {SessionInfo} info */
export function describeReceiver({ equalizer: { preset, structure, detector, rule } }) {
  const filter = preset && structure === "mlp" ? "paper’s network" : structure;
  return `${filter}${detector === "trellis" && structure !== "sequence" ? " + trellis" : ""}, ${rule?.toUpperCase()}`;
}

/** @param {SessionInfo} info */
export function describe(info) {
  const { modulation, priors, inputs, outputs, preamble } = info.equalizer;
  const constellation = typeof modulation === "string" ? modulation.toUpperCase() : `${modulation.length} points`;
  const signal = `${priors ? "shaped " : ""}${constellation}${inputs > 1 ? `, ${inputs} in, ${outputs} out` : ""}`;
  return `${describeReceiver(info)}, ${signal}, ${info.link ? "simulated link" : `pushed ${preamble ? "bursts" : "samples"}`}`;
}

/** How many points a constellation has. @param {SessionInfo["equalizer"]["modulation"]} modulation */
export function pointsIn(modulation) {
  if (typeof modulation !== "string") return modulation.length;
  return modulation === "bpsk" ? 2 : modulation === "qpsk" ? 4 : Number(/\d+/.exec(modulation));
}
