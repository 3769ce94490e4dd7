/** The lock's lamp. An equalizer can be locked and yet be inverted or shifted, which only known symbols show. */

import { decibels } from "../format.js";
import { write } from "../page.js";
import { SETTLING } from "./yardstick.js";

/** @import { Metrics } from "../client/wire.d.ts" */
/** @import { Feed } from "../feed.js" */

/** No usual code corrects more than this, so the lamp is not green. */
const POOR_BER = 0.1;
/** The least that a slip gives: a turn of 8-PSK by one point costs a third of the bits. */
const HOPELESS_BER = 0.3;
/** A locked equalizer's own estimate is within this factor of the BER where noise is the cause. */
const AGREEMENT = 2;

/** @param {Feed} feed */
export function writeLock(feed) {
  const { metrics, timeline } = feed;
  const [outputs, counted] = [metrics.outputs ?? [metrics], metrics.recent_ber !== null];
  const worst = Math.max(...outputs.map((output) => (counted ? output.recent_ber : null) ?? output.estimated_ber));
  const advice = counted && outputs.some(isAstray) ? remedy(feed) : "";

  if (!metrics.locked) write("lock", "No lock", timeline.marks.some((mark) => mark.alarm) ? "bad" : "warn");
  else if (advice) write("lock", "False lock", "bad");
  else write("lock", "Locked", worst > POOR_BER ? "warn" : "good");

  const note = metrics.phase_ambiguous ? "phase ambiguous" : `slicer SNR ${decibels(metrics.snr_db)}`;
  if (advice) write("lock-note", advice, "bad");
  else write("lock-note", metrics.symbols ? note : "");
}

/** @param {Metrics} output */
function isAstray({ locked, recent_ber, estimated_ber }) {
  return (recent_ber ?? 0) > Math.max(HOPELESS_BER, locked ? AGREEMENT * estimated_ber : 0);
}

/** What to press, or nothing while training has yet to have its chance. @param {Feed} feed */
function remedy({ info, metrics, timeline }) {
  if (metrics.mode !== "training") return "press Training";
  const since = timeline.marks.findLast(({ kind }) => kind === "link" || kind === "mode")?.symbol ?? 0;
  if (metrics.symbols - since < SETTLING) return "";
  return info.link ? "ease the link, or Reset" : "press Reset";
}
