/** The latest decisions as lines of labels. A wrong one is boxed, and has the sent label beneath it. */

import { surface } from "../page.js";
import { colour } from "../theme.js";

/** @import { Decided } from "../feed.js" */

const ROW = 16;
const LINE = 2 * ROW + 6;
const HEADING_WIDTH = 54;
const GAP = 7;

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Decided[]} symbols oldest first
 * @param {number} size of the constellation
 * @returns {Decided[]} those that fitted
 */
export function drawDecisions(canvas, symbols, size) {
  const { pen, width, height } = surface(canvas);
  const lines = Math.max(1, Math.floor(height / LINE));
  pen.textBaseline = "middle";
  pen.fillStyle = colour("muted");
  for (let top = 0; top < lines * LINE; top += LINE) {
    pen.fillText("decided", 0, top + ROW / 2);
    pen.fillText("sent", 0, top + 1.5 * ROW);
  }
  pen.textAlign = "center";
  pen.font = "12px ui-monospace, monospace";
  const pitch = Math.round(pen.measureText(String(size - 1)).width + GAP);
  const columns = Math.max(1, Math.floor((width - HEADING_WIDTH) / pitch));
  const shown = symbols.slice(-lines * columns);
  shown.forEach(({ decision, sent, wrong }, index) => {
    const [x, top] = [HEADING_WIDTH + ((index % columns) + 0.5) * pitch, LINE * Math.floor(index / columns)];
    if (wrong) {
      pen.fillStyle = colour("bad");
      pen.fillRect(x - pitch / 2 + 0.5, top, pitch - 1, 2 * ROW);
    }
    pen.fillStyle = colour(wrong ? "panel" : "text");
    pen.fillText(String(decision), x, top + ROW / 2);
    pen.fillStyle = colour(wrong ? "panel" : "muted");
    pen.fillText(sent === null ? "·" : String(sent), x, top + 1.5 * ROW);
  });
  return shown;
}
