/** What a recent BER may fairly be held against. */

import { predictedRate } from "../format.js";

/** @import { Point } from "../client/wire.d.ts" */
/** @import { Feed } from "../feed.js" */

/** Symbols for which the recent BER, a running mean, still holds much of what came before a change. */
export const SETTLING = 12_000;

/**
 * The optimum at a point of a session's curve, in words, or nothing where it is unknown or unfair.
 * @param {Feed} feed
 * @param {Point} point
 */
export function optimumAt({ timeline, metrics }, { symbols, recent_ber }) {
  const step = timeline.optimumSteps(metrics.mode).find(({ from, to }) => from < symbols && symbols <= to);
  if (!step) return "";
  const flattering = step.from > 0 && symbols - step.from < SETTLING && (recent_ber ?? 0) < step.ber;
  return flattering ? "still settling" : `optimum ${predictedRate(step.ber)}`;
}
