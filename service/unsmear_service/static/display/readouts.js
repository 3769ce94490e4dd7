/** The row of figures at the top, for one session. */

import {
  count,
  decibels,
  describe,
  errorRate,
  figure,
  MODES,
  nameOf,
  plural,
  predictedRate,
  recentBer,
  short,
  toDecibels,
} from "../format.js";
import { find, write } from "../page.js";
import { writeLock } from "./lock.js";
import { optimumAt } from "./yardstick.js";

/** @import { Feed } from "../feed.js" */

/** @param {Feed} feed */
export function writeReadouts(feed) {
  const { info, metrics } = feed;
  const { symbols, bits, bit_errors } = metrics;
  write("title", `${nameOf(info)} · ${describe(info)}`);
  write("mode-now", MODES[metrics.mode], metrics.mode === "frozen" ? "warn" : "");
  write("mode-note", `${info.mode === "auto" ? "auto" : "held"} · trained on ${short(metrics.trained_symbols)}`);
  writeLock(feed);
  write("recent-ber", symbols ? recentBer(metrics) : "–");
  write("recent-ber-note", symbols ? yardstick(feed) : "");
  write("ber", errorRate(metrics.ber));
  write("ber-note", bits ? `${plural(bit_errors, "error")} in ${plural(bits, "bit")}` : "no bits scored yet");
  write("mse", symbols ? decibels(toDecibels(metrics.mse)) : "–");
  write("mse-note", symbols ? `EVM ${(100 * metrics.evm).toFixed(1)}%` : "");
  writeNetwork(metrics.network_gain_db);
  find("gmi-readout", HTMLElement).hidden = !info.equalizer.llrs;
  write("gmi", metrics.gmi == null ? "–" : figure(metrics.gmi));
  writeProgress(feed);
}

/** @param {Feed} feed */
function yardstick(feed) {
  if (feed.metrics.recent_ber === null) return "estimated";
  if (feed.metrics.mode === "training") return "aided by training";
  return optimumAt(feed, feed.metrics) || `estimated ${predictedRate(feed.metrics.estimated_ber)}`;
}

/** @param {number | null} gain in dB */
function writeNetwork(gain) {
  find("network-readout", HTMLElement).hidden = gain === null;
  write("network", gain ? decibels(gain) : "Resting");
  write("network-note", gain ? "less error" : "takes out 0 dB");
}

/** @param {Feed} feed */
function writeProgress({ info, metrics: { symbols, invalid_samples }, rate }) {
  write("symbols", symbols < 1e7 ? count(symbols) : short(symbols));
  const resting = info.link ? !info.running && "paused" : !info.streaming && "no stream";
  const idle = info.failure ? "stopped" : resting;
  const invalid = invalid_samples ? ` · ${short(invalid_samples)} invalid` : "";
  const pace = idle || `${short(Number(rate.toPrecision(2)))} a second`;
  write("symbols-note", pace + invalid, idle || invalid ? "warn" : "");
}
