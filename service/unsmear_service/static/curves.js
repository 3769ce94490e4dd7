/** The three learning curves, on one axis of symbols: a trace for each session, and the marks of the chosen one. */

import { decibels, errorRate, figure, short, toDecibels } from "./format.js";
import { find, FONT, write } from "./page.js";
import { colour, TRACES } from "./theme.js";

/** @import { Point } from "./client/wire.d.ts" */
/** @import { Feed } from "./feed.js" */
/** @import { Span } from "./span.js" */

/**
 * @typedef {object} Quantity
 * @property {string} id
 * @property {(point: Point) => number} value its height on the plot
 * @property {(point: Point) => boolean} [shows]
 * @property {(point: Point) => string} text
 * @property {(low: number, high: number, chosen: Feed) => [number, number]} range
 * @property {(height: number) => string} tick
 * @property {number[]} [pitches] the distances that ticks may have
 * @property {(chosen: Feed) => { height: number, label: string } | null} [yardstick]
 */

/** Error rates below ten to this power, and zero, are drawn at it. */
const BER_FLOOR = -7;
/** No error in fewer symbols than this is luck, and is left off the curve. */
const FEWEST_FOR_ZERO = 100;
const decades = (/** @type {number} */ rate) => Math.max(BER_FLOOR, Math.log10(rate));

/** @type {Quantity[]} */
const QUANTITIES = [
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
    text: (point) =>
      errorRate(point.recent_ber ?? point.estimated_ber) + (point.recent_ber === null ? " estimated" : ""),
    range: (low, _, { optimum }) => [Math.floor(Math.min(-3, low, decades(optimum ?? 1))) - 0.2, 0],
    tick: (height) => (height === BER_FLOOR ? "≤" : "") + errorRate(Number(`1e${height}`), 0),
    pitches: [1, 2, 3, 7],
    yardstick: ({ optimum }) =>
      optimum === null
        ? null
        : { height: decades(optimum), label: `optimum ${errorRate(optimum)}${optimum < 10 ** BER_FLOOR ? " ↓" : ""}` },
  },
  {
    id: "step-curve",
    value: (point) => point.step_size,
    text: (point) => figure(point.step_size),
    range: (low, high) => [Math.min(0, low), 1.15 * high || 1],
    tick: figure,
  },
];

export class Curves {
  #curves = QUANTITIES.map((quantity, row) => new Curve(quantity, row === 0, row === QUANTITIES.length - 1));

  /**
   * @param {Feed[]} feeds
   * @param {Feed} chosen
   * @param {Span} span
   */
  draw(feeds, chosen, span) {
    for (const curve of this.#curves) curve.draw(feeds, chosen, span);
  }
}

class Curve {
  #quantity;
  #labelled;
  #plot;
  #caption;
  /** @type {{ feeds: Feed[], chosen: Feed, span: Span } | undefined} */
  #view;

  /**
   * @param {Quantity} quantity
   * @param {boolean} top it carries the marks' labels
   * @param {boolean} bottom it carries the axis of symbols
   */
  constructor(quantity, top, bottom) {
    this.#quantity = quantity;
    this.#labelled = top;
    const box = find(quantity.id, HTMLElement);
    this.#caption = /** @type {HTMLElement} */ (box.parentElement?.querySelector("output"));
    const axis = {
      font: FONT,
      stroke: () => colour("muted"),
      ticks: { show: false },
      grid: { stroke: () => colour("grid"), width: 1 },
    };
    const ticks = () => this.#ticks();
    /** @type {uPlot.Options} */
    const options = {
      width: box.clientWidth,
      height: box.clientHeight,
      padding: [top ? 16 : 7, 14, bottom ? 0 : 7, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { x: false, y: false }, sync: { key: "curves" } },
      scales: { x: { time: false, auto: false }, y: { auto: false } },
      axes: [
        {
          ...axis,
          size: bottom ? 20 : 0,
          splits: () => ticks().map(({ at }) => at),
          values: () => ticks().map(({ label }) => (bottom ? label : "")),
        },
        {
          ...axis,
          size: 50,
          space: 18,
          ...(quantity.pitches && { incrs: quantity.pitches }),
          values: (_, heights) => heights.map(quantity.tick),
        },
      ],
      series: [
        {},
        ...Array.from({ length: TRACES }, (_, trace) => ({
          stroke: () => colour(`trace-${trace}`),
          width: 1.6,
          spanGaps: true,
          points: { show: false },
        })),
      ],
      hooks: { drawAxes: [() => this.#annotate()], setCursor: [() => this.#writeCaption()] },
    };
    this.#plot = new uPlot(options, [[]], box);
    new ResizeObserver(() => this.#plot.setSize({ width: box.clientWidth, height: box.clientHeight })).observe(box);
  }

  /**
   * @param {Feed[]} feeds
   * @param {Feed} chosen
   * @param {Span} span
   */
  draw(feeds, chosen, span) {
    this.#view = { feeds, chosen, span };
    const tables = Array.from({ length: TRACES }, (_, trace) => {
      const points = within(feeds[trace]?.points ?? [], span).filter(this.#quantity.shows ?? Boolean);
      return /** @type {[number[], number[]]} */ ([
        points.map((point) => span.place(point.symbols)),
        points.map(this.#quantity.value),
      ]);
    });
    const heights = tables.flatMap(([, values]) => values);
    const [min, max] = heights.length
      ? this.#quantity.range(Math.min(...heights), Math.max(...heights), chosen)
      : this.#quantity.range(0, 0, chosen);
    this.#plot.batch(() => {
      this.#plot.setData(uPlot.join(tables), false);
      this.#plot.setScale("x", { min: span.place(span.first), max: span.place(span.last) });
      this.#plot.setScale("y", { min, max });
    });
    this.#writeCaption();
  }

  /** The span's ticks that have room for their labels. */
  #ticks() {
    if (!this.#view) return [];
    const { ticks, place, first, last } = this.#view.span;
    const room = (40 * (place(last) - place(first))) / this.#plot.width;
    let previous = -Infinity;
    return ticks.map(({ symbol, label }) => {
      const at = place(symbol);
      if (at - previous < room && label !== "0") return { at, label: "" };
      previous = at;
      return { at, label };
    });
  }

  /** The values under the pointer, else the newest. */
  #writeCaption() {
    if (!this.#view) return;
    const { feeds, span } = this.#view;
    const { left = -1 } = this.#plot.cursor;
    const at = left < 0 ? Infinity : this.#plot.posToVal(left, "x");
    const points = feeds.flatMap((feed) => feed.points.findLast((point) => span.place(point.symbols) <= at) ?? []);
    const where = left >= 0 && points.length ? ` at symbol ${short(points[0].symbols)}` : "";
    write(this.#caption, points.map(this.#quantity.text).join(" · ") + where);
  }

  #annotate() {
    if (!this.#view) return;
    const { chosen, span } = this.#view;
    const { ctx: pen, bbox } = this.#plot;
    const [left, top, right, bottom] = [bbox.left, bbox.top, bbox.left + bbox.width, bbox.top + bbox.height].map(
      (edge) => edge / devicePixelRatio,
    );
    const xOf = (/** @type {number} */ symbol) => left + this.#plot.valToPos(span.place(symbol), "x");
    pen.save();
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: FONT, lineWidth: 1, textAlign: "left", textBaseline: "bottom" });

    let free = this.#plot.width; // where labels collide, the newer one is shown
    for (const { symbol, label, alarm } of chosen.marks.toReversed()) {
      if (symbol < span.first) break;
      const x = Math.round(xOf(symbol)) + 0.5;
      pen.fillStyle = pen.strokeStyle = colour(alarm ? "bad" : "muted");
      dash(pen, [2, 3], x, top, x, bottom);
      const width = pen.measureText(label).width;
      const start = Math.min(Math.max(x - width / 2, left), free - width);
      if (!this.#labelled || start < left || start + width < x - 4) continue;
      pen.fillText(label, start, top - 3);
      free = start - 8;
    }

    const yardstick = this.#quantity.yardstick?.(chosen);
    if (yardstick) {
      const [x, y] = [Math.max(left, xOf(chosen.linkSince)), top + this.#plot.valToPos(yardstick.height, "y")];
      pen.fillStyle = pen.strokeStyle = colour("text");
      dash(pen, [6, 4], x, y, right, y);
      pen.fillText(yardstick.label, Math.min(x + 6, right - pen.measureText(yardstick.label).width), y - 2);
    }
    pen.restore();
  }
}

/**
 * The points in the span, and the one before, so that a trace enters from the edge.
 * @param {Point[]} points
 * @param {Span} span
 */
function within(points, span) {
  return points.slice(
    Math.max(
      0,
      points.findLastIndex((point) => point.symbols <= span.first),
    ),
  );
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {number[]} pattern
 * @param {[number, number, number, number]} ends
 */
function dash(pen, pattern, ...[x0, y0, x1, y1]) {
  pen.setLineDash(pattern);
  pen.beginPath();
  pen.moveTo(x0, y0);
  pen.lineTo(x1, y1);
  pen.stroke();
}
