/** What the learning curves plot. */

import { decibels, errorRate, figure, recentBer, toDecibels } from "../format.js";
import { optimumAt } from "./yardstick.js";

/** @import { Point } from "../client/wire.d.ts" */
/** @import { Feed } from "../feed.js" */
/** @import { Stretch } from "../timeline.js" */

/**
 * @typedef {object} Quantity
 * @property {string} id
 * @property {(point: Point) => number} value its height on the plot
 * @property {(point: Point) => boolean} [shows]
 * @property {(point: Point) => string} text
 * @property {(low: number, high: number) => [number, number]} range
 * @property {(height: number) => string} tick
 * @property {boolean} [optional] it takes room only once some session has had other than zero
 * @property {number[]} [pitches] the distances that ticks may have
 * @property {(chosen: Feed) => (Stretch & { height: number })[]} [yardsticks]
 * @property {(chosen: Feed, point: Point) => string} [yardstickText]
 */

/** Error rates below ten to this power, and zero, are drawn at it. */
const BER_FLOOR = -7;
/** No error in fewer symbols than this is luck, and is left off the curve. */
const FEWEST_FOR_ZERO = 100;
const decades = (/** @type {number} */ rate) => Math.max(BER_FLOOR, Math.log10(rate));

/** @type {Quantity[]} */
export const QUANTITIES = [
  {
    id: "mse-curve",
    value: (point) => toDecibels(point.mse),
    text: (point) => decibels(toDecibels(point.mse)),
    range: (low, high) => [Math.min(-10, 5 * Math.floor(low / 5)), Math.max(0, 5 * Math.ceil(high / 5))],
    tick: figure,
    pitches: [5, 10, 20, 50, 100],
  },
  {
    id: "ber-curve",
    value: (point) => decades(point.recent_ber ?? point.estimated_ber),
    shows: (point) => point.recent_ber !== 0 || point.symbols >= FEWEST_FOR_ZERO,
    text: (point) => recentBer(point) + (point.recent_ber === null ? " estimated" : ""),
    range: (low) => [Math.floor(Math.min(-3, low)) - 0.2, 0],
    tick: (height) => (height === BER_FLOOR ? "≤" : "") + errorRate(Number(`1e${height}`), 0),
    pitches: [1, 2, 3, 7],
    yardsticks: ({ timeline, metrics }) =>
      timeline.optimumSteps(metrics.mode).map(({ from, to, ber }) => ({ from, to, height: decades(ber) })),
    yardstickText: optimumAt,
  },
  {
    id: "network-curve",
    value: (point) => point.network_gain_db ?? 0,
    shows: (point) => point.network_gain_db !== null,
    text: ({ network_gain_db }) => (network_gain_db === null ? "–" : decibels(network_gain_db)),
    range: (low, high) => [Math.min(0, low), Math.max(1, Math.ceil(high))],
    tick: figure,
    pitches: [1, 2, 5, 10, 20],
    optional: true,
  },
  {
    id: "step-curve",
    value: (point) => point.step_size,
    text: (point) => figure(point.step_size),
    range: (low, high) => [Math.min(0, low), 1.15 * high || 1],
    tick: figure,
  },
];
