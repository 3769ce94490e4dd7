/** Linear axes for a small plot on a canvas. */

import { figure } from "../format.js";
import { surface } from "../page.js";
import { colour } from "../theme.js";

/** @typedef {{ low: number, high: number, ticks: number[] }} Axis */

const MARGINS = { left: 34, right: 12, top: 6, bottom: 16 };

/**
 * @param {number} low
 * @param {number} high
 * @param {number} pitch of the ticks
 * @returns {Axis}
 */
export function axisOf(low, high, pitch) {
  const [first, last] = [Math.ceil(low / pitch), Math.floor(high / pitch)];
  return { low, high, ticks: Array.from({ length: last - first + 1 }, (_, at) => (first + at) * pitch) };
}

/**
 * Clear a canvas and draw its axes. What lies beyond them is placed at their edge.
 * @param {HTMLCanvasElement} canvas
 * @param {Axis} across
 * @param {Axis} up
 */
export function drawAxes(canvas, across, up) {
  const { pen, width, height } = surface(canvas);
  const { left, top } = MARGINS;
  const [right, bottom] = [width - MARGINS.right, height - MARGINS.bottom];
  /** @type {(value: number, axis: Axis) => number} */
  const share = (value, { low, high }) => Math.min(1, Math.max(0, (value - low) / (high - low)));
  const xOf = (/** @type {number} */ value) => left + (right - left) * share(value, across);
  const yOf = (/** @type {number} */ value) => bottom - (bottom - top) * share(value, up);

  pen.fillStyle = colour("grid");
  for (const tick of across.ticks) pen.fillRect(Math.round(xOf(tick)), top, 1, bottom - top);
  for (const tick of up.ticks) pen.fillRect(left, Math.round(yOf(tick)), right - left, 1);
  Object.assign(pen, { fillStyle: colour("muted"), textAlign: "center", textBaseline: "middle" });
  for (const tick of across.ticks) pen.fillText(figure(tick), xOf(tick), height - 5);
  pen.textAlign = "right";
  for (const tick of up.ticks) pen.fillText(figure(tick), left - 5, yOf(tick), left - 5);
  return { pen, xOf, yOf };
}
