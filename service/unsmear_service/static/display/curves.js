/** The learning curves, on one axis of symbols: a trace for each session, and the marks of the chosen one. */

import { count, short } from "../format.js";
import { find, FONT, write } from "../page.js";
import { colour, TRACES } from "../theme.js";
import { QUANTITIES } from "./quantities.js";

/** @import { Point } from "../client/wire.d.ts" */
/** @import { Feed } from "../feed.js" */
/** @import { Mark } from "../timeline.js" */
/** @import { Quantity } from "./quantities.js" */
/** @import { Span } from "./span.js" */

export class Curves {
  #curves = QUANTITIES.map((quantity, row) => new Curve(quantity, row === 0, row === QUANTITIES.length - 1));
  /** @type {Mark[] | undefined} those that a screen reader has been given */
  #described;

  /**
   * @param {Feed[]} feeds
   * @param {Feed} chosen
   * @param {Span} span
   */
  draw(feeds, chosen, span) {
    for (const curve of this.#curves) curve.draw(feeds, chosen, span);
    if (chosen.timeline.marks === this.#described) return;
    this.#described = chosen.timeline.marks;
    const marks = this.#described.map(({ label, symbol }) => `${label} at ${count(symbol)}`);
    find("mse-curve", HTMLElement).ariaLabel = `The MSE over the symbols. Marks: ${marks.join("; ") || "none"}`;
  }
}

class Curve {
  #quantity;
  #labelled;
  #plot;
  #figure;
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
    this.#figure = /** @type {HTMLElement} */ (box.parentElement);
    this.#caption = /** @type {HTMLElement} */ (this.#figure.querySelector("output"));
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
    const { optional, value } = this.#quantity;
    this.#figure.hidden = Boolean(optional) && !feeds.some((feed) => feed.points.some(value));
    if (this.#figure.hidden) return;
    const tables = Array.from({ length: TRACES }, (_, trace) => {
      const points = within(feeds[trace]?.points ?? [], span).filter(this.#quantity.shows ?? Boolean);
      return /** @type {[number[], number[]]} */ ([
        points.map((point) => span.place(point.symbols)),
        points.map(value),
      ]);
    });
    const heights = [...tables.flatMap(([, values]) => values), ...this.#yardsticks().map(({ height }) => height)];
    const [min, max] = heights.length
      ? this.#quantity.range(Math.min(...heights), Math.max(...heights))
      : this.#quantity.range(0, 0);
    this.#plot.batch(() => {
      this.#plot.setData(uPlot.join(tables), false);
      this.#plot.setScale("x", { min: span.place(span.first), max: span.place(span.last) });
      this.#plot.setScale("y", { min, max });
    });
    this.#writeCaption();
  }

  /** Those in the span, cut to it. */
  #yardsticks() {
    if (!this.#view) return [];
    const { chosen, span } = this.#view;
    return (this.#quantity.yardsticks?.(chosen) ?? [])
      .map((each) => ({ ...each, from: Math.max(each.from, span.first), to: Math.min(each.to, span.last) }))
      .filter(({ from, to }) => from < to);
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
    const { feeds, chosen, span } = this.#view;
    const { left = -1 } = this.#plot.cursor;
    const at = left < 0 ? Infinity : this.#plot.posToVal(left, "x");
    const points = feeds.map((feed) => feed.points.findLast((point) => span.place(point.symbols) <= at));
    const own = points[feeds.indexOf(chosen)];
    const texts = points.map((point) => (point ? this.#quantity.text(point) : "–"));
    const yardstick = own && this.#quantity.yardstickText?.(chosen, own);
    const where = left >= 0 && own ? ` at symbol ${short(own.symbols)}` : "";
    write(this.#caption, texts.join(" · ") + (yardstick ? ` (${yardstick})` : "") + where);
  }

  #annotate() {
    if (!this.#view) return;
    const { chosen, span } = this.#view;
    const { ctx: pen, bbox } = this.#plot;
    const [left, top, bottom] = [bbox.left, bbox.top, bbox.top + bbox.height].map((edge) => edge / devicePixelRatio);
    const xOf = (/** @type {number} */ symbol) => left + this.#plot.valToPos(span.place(symbol), "x");
    pen.save();
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: FONT, lineWidth: 1, textAlign: "left", textBaseline: "bottom" });

    let free = this.#plot.width; // where labels collide, the newer one is shown
    for (const { symbol, label, alarm } of chosen.timeline.marks.toReversed()) {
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

    pen.strokeStyle = colour("text");
    for (const { from, to, height } of this.#yardsticks()) {
      const y = top + this.#plot.valToPos(height, "y");
      dash(pen, [6, 4], xOf(from), y, xOf(to), y);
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
