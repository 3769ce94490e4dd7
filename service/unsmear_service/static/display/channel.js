/** The learnt channel over the true one: as taps, and as a frequency response. */

import { decibels, figure, plural, roundUp, toDecibels } from "../format.js";
import { find, write } from "../page.js";
import { colour } from "../theme.js";
import { axisOf, drawAxes } from "./axes.js";

/** @import { Numbers, Response } from "../client/wire.d.ts" */
/** @import { Feed } from "../feed.js" */

/** @typedef {{ delay: number, paths: [number, number][] }} Tap from each output to each input */
/** @typedef {{ x: number, y: number }[]} Trace */

const STEPS = 256;
/** In cycles a sample. */
const FREQUENCIES = Array.from({ length: STEPS + 1 }, (_, step) => step / STEPS - 0.5);
/** How far the response is shown below its top. */
const DEPTH_DB = 40;
/** How many taps a screen reader is told. */
const SPOKEN = 5;

const [tapsCanvas, responseCanvas] = [find("taps-plot", HTMLCanvasElement), find("response-plot", HTMLCanvasElement)];

/**
 * @param {Feed} feed
 * @param {string} ink
 */
export function drawChannel({ channels, info }, ink) {
  const { inputs, outputs, complex_samples } = info.equalizer;
  const both = [channels?.learnt, channels?.true].map((response) => tapsOf(response, inputs));
  const plain = inputs === 1 && !complex_samples && !Array.isArray(channels?.learnt.taps[0]);
  /** Of several paths together, for each stream sent. @param {[number, number][]} paths */
  const size = (paths) => Math.hypot(...paths.flat()) / Math.sqrt(outputs);

  const [stems, rings] = both.map((taps) =>
    taps.map(({ delay, paths }) => ({ x: delay, y: plain ? paths[0][0] : size(paths) })),
  );
  drawTaps(stems, rings, ink);
  const frequencies = FREQUENCIES.filter((frequency) => !plain || frequency >= 0);
  const [curve, trueCurve] = both.map((taps) =>
    taps.length ? frequencies.map((x) => ({ x, y: toDecibels(size(responseAt(taps, x)) ** 2) })) : [],
  );
  drawResponse(curve, trueCurve, plain, ink);

  const notes = [stems.length ? `${plural(stems.length, "tap")} learnt` : "nothing learnt yet"];
  if (inputs > 1) notes.push("all inputs together");
  if (info.link && channels) notes.push(rings.length ? "true: rings and dashes" : "the true one is too long to show");
  write("channel-note", notes.join(" · "));
  write("taps-title", plain ? "Taps, by delay" : "Size of the taps, by delay");
  tapsCanvas.ariaLabel = `Learnt taps: ${strongest(stems)}. True taps: ${strongest(rings)}`;
  responseCanvas.ariaLabel = `Learnt response: ${extremes(curve)}. True response: ${extremes(trueCurve)}`;
}

/**
 * @param {Response | null | undefined} response
 * @param {number} inputs
 * @returns {Tap[]}
 */
function tapsOf(response, inputs) {
  return (response?.delays ?? []).map((delay, index) => {
    const row = /** @type {Numbers} */ (inputs > 1 ? response?.taps[index] : [response?.taps[index]]);
    return { delay, paths: row.map((value) => (Array.isArray(value) ? value : [value, 0])) };
  });
}

/**
 * Of each path.
 * @param {Tap[]} taps
 * @param {number} frequency
 */
function responseAt(taps, frequency) {
  const sums = taps[0].paths.map(() => /** @type {[number, number]} */ ([0, 0]));
  for (const { delay, paths } of taps) {
    const angle = -2 * Math.PI * frequency * delay;
    const [cosine, sine] = [Math.cos(angle), Math.sin(angle)];
    paths.forEach(([re, im], path) => {
      sums[path][0] += re * cosine - im * sine;
      sums[path][1] += re * sine + im * cosine;
    });
  }
  return sums;
}

/**
 * @param {Trace} stems
 * @param {Trace} rings
 * @param {string} ink
 */
function drawTaps(stems, rings, ink) {
  const all = [{ x: 0, y: 0 }, ...stems, ...rings];
  const [delays, heights] = [all.map(({ x }) => x), all.map(({ y }) => y)];
  const [first, last] = [Math.min(...delays) - 1, Math.max(...delays) + 1];
  const reach = roundUp(Math.max(...heights.map(Math.abs)) || 1, [1, 1.5, 2, 3, 5, 10]);
  const low = Math.min(...heights) < -reach / 20 ? -reach : 0; // a tap that is only noise does not halve the picture
  const across = axisOf(first, last, roundUp(Math.max((last - first) / 6, 1), [1, 2, 5, 10]));
  const { pen, xOf, yOf } = drawAxes(tapsCanvas, across, axisOf(low, reach, (reach - low) / 2));
  pen.strokeStyle = colour("text");
  for (const { x, y } of rings) {
    pen.beginPath();
    pen.arc(xOf(x), yOf(y), 5, 0, 2 * Math.PI);
    pen.stroke();
  }
  pen.fillStyle = ink;
  for (const { x, y } of stems) {
    pen.fillRect(xOf(x) - 1, yOf(y), 2, yOf(0) - yOf(y));
    pen.fillRect(xOf(x) - 2.5, yOf(y) - 2.5, 5, 5);
  }
}

/**
 * @param {Trace} curve
 * @param {Trace} trueCurve
 * @param {boolean} oneSided
 * @param {string} ink
 */
function drawResponse(curve, trueCurve, oneSided, ink) {
  const levels = [...curve, ...trueCurve].map(({ y }) => y);
  const top = 10 * Math.ceil(((levels.length ? Math.max(...levels) : 0) + 1) / 10); // a flat 0 dB does not flicker
  const across = oneSided ? axisOf(0, 0.5, 0.1) : axisOf(-0.5, 0.5, 0.25);
  const { pen, xOf, yOf } = drawAxes(responseCanvas, across, axisOf(top - DEPTH_DB, top, DEPTH_DB / 2));
  const styles = [
    { trace: curve, strokeStyle: ink, lineWidth: 2, dashes: [] },
    { trace: trueCurve, strokeStyle: colour("text"), lineWidth: 1, dashes: [6, 4] },
  ];
  for (const { trace, dashes, ...style } of styles) {
    Object.assign(pen, style).setLineDash(dashes);
    pen.beginPath();
    for (const { x, y } of trace) pen.lineTo(xOf(x), yOf(y));
    pen.stroke();
  }
}

/** @param {Trace} taps */
function strongest(taps) {
  const spoken = taps.toSorted((a, b) => Math.abs(b.y) - Math.abs(a.y)).slice(0, SPOKEN);
  return spoken.map(({ x, y }) => `${figure(y)} at ${x}`).join(", ") || "none";
}

/** @param {Trace} curve */
function extremes(curve) {
  const ends = curve.toSorted((a, b) => b.y - a.y).toSpliced(1, curve.length - 2);
  return ends.map(({ x, y }) => `${decibels(y)} at ${figure(x)}`).join(" down to ") || "none";
}
