/** Scopes for samples or symbols: a constellation if they are complex, else levels over time beside their histogram. */

import { figure, roundUp } from "../format.js";
import { element, surface } from "../page.js";
import { colour } from "../theme.js";

/** @typedef {{ re: number, im: number, wrong?: boolean }} Dot */
/** @typedef {{ left: number, top: number, width: number, height: number }} Box */

const AXIS_WIDTH = 34;
const CAPTION_HEIGHT = 14;
const HISTOGRAM_SHARE = 0.2;
const BINS = 64;
const REACHES = [1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10];
const GRID_UNITS = [1, 2, 5, 10];

/** A scope for each stream, side by side. */
export class Scopes {
  #first;
  #label;
  #scopes;

  /** @param {HTMLCanvasElement} first the others follow it */
  constructor(first) {
    this.#first = first;
    this.#label = first.ariaLabel;
    this.#scopes = [new Scope(first)];
  }

  /**
   * @param {Dot[][]} streams
   * @param {string[][]} captions shown if there are several, each in parts that may go on lines of their own
   * @param {boolean} complex
   * @param {string} ink
   */
  draw(streams, captions, complex, ink) {
    while (this.#scopes.length > Math.max(streams.length, 1)) this.#scopes.pop()?.canvas.remove();
    while (this.#scopes.length < streams.length) {
      const canvas = element("canvas", { role: "img" });
      this.#first.parentElement?.append(canvas);
      this.#scopes.push(new Scope(canvas));
    }
    this.#scopes.forEach((scope, index) => {
      const caption = streams.length > 1 ? captions[index] : [];
      scope.canvas.ariaLabel = caption.length ? `${this.#label}: ${caption.join(" · ")}` : this.#label;
      scope.draw(streams[index] ?? [], caption, complex, ink);
    });
  }
}

class Scope {
  #reach = 0;

  /** @param {HTMLCanvasElement} canvas */
  constructor(canvas) {
    this.canvas = canvas;
  }

  /**
   * @param {Dot[]} dots oldest first
   * @param {string[]} caption
   * @param {boolean} complex
   * @param {string} ink
   */
  draw(dots, caption, complex, ink) {
    const { pen, width, height } = surface(this.canvas);
    if (!dots.length) return;
    this.#fit(dots);
    const whole = caption.join(" · ");
    const lines = pen.measureText(whole).width > width ? caption : whole ? [whole] : [];
    const top = 6 + CAPTION_HEIGHT * lines.length;
    const axis = lines.length ? 0 : AXIS_WIDTH; // scopes that share a panel have their numbers inside
    const box = { left: axis, top, width: width - axis, height: height - top - 6 };
    if (complex) {
      const side = Math.min(box.width, box.height);
      box.left += Math.max(0, (box.width - side - axis) / 2);
      box.top += (box.height - side) / 2;
      box.width = box.height = side;
    }
    pen.fillStyle = colour("muted");
    pen.textAlign = "center";
    lines.forEach((line, row) =>
      pen.fillText(line, width / 2, box.top - CAPTION_HEIGHT * (lines.length - row - 0.5), width),
    );
    this.#drawGraticule(pen, box, complex, axis > 0);
    if (!complex) {
      this.#drawHistogram(pen, box, dots, ink);
      box.width *= 0.98 - HISTOGRAM_SHARE;
    }
    for (const wrong of [false, true]) {
      const size = wrong ? 4 : 2;
      pen.fillStyle = wrong ? colour("bad") : ink;
      pen.globalAlpha = wrong ? 1 : 0.7;
      dots.forEach((dot, index) => {
        if (Boolean(dot.wrong) !== wrong) return;
        const x = box.left + box.width * (complex ? this.#share(dot.re) : index / dots.length);
        const y = box.top + box.height * (1 - this.#share(complex ? dot.im : dot.re));
        pen.fillRect(x - size / 2, y - size / 2, size, size);
      });
    }
  }

  /** Change range only when the signal leaves it or shrinks well inside it, so that the picture holds still. */
  #fit(/** @type {Dot[]} */ dots) {
    const sizes = Float32Array.from(dots, (dot) => Math.max(Math.abs(dot.re), Math.abs(dot.im))).sort();
    const peak = 1.1 * (sizes[Math.floor(0.99 * sizes.length)] || 1); // a stray spike does not set the range
    if (peak <= this.#reach && peak > 0.72 * this.#reach) return;
    this.#reach = roundUp(peak, REACHES);
  }

  /** Where a value lies in the range, from 0 to 1. */
  #share(/** @type {number} */ value) {
    return Math.min(1, Math.max(0, 0.5 + value / (2 * this.#reach)));
  }

  /**
   * @param {CanvasRenderingContext2D} pen
   * @param {Box} box
   * @param {boolean} complex
   * @param {boolean} outside where its numbers go
   */
  #drawGraticule(pen, box, complex, outside) {
    pen.textAlign = outside ? "right" : "left";
    pen.textBaseline = "middle";
    const unit = roundUp(this.#reach / 3, GRID_UNITS);
    for (let value = -unit * Math.floor(this.#reach / unit); value <= 1.001 * this.#reach; value += unit) {
      const centre = Math.abs(value) < unit / 2;
      const y = Math.round(box.top + box.height * (1 - this.#share(value)));
      pen.fillStyle = colour(centre ? "edge" : "grid");
      pen.fillRect(box.left, y, box.width, 1);
      if (complex) pen.fillRect(Math.round(box.left + box.width * this.#share(value)), box.top, 1, box.height);
      pen.fillStyle = colour("muted");
      if (outside || y > box.top + CAPTION_HEIGHT / 2)
        pen.fillText(figure(centre ? 0 : value), box.left - (outside ? 5 : 0), y, AXIS_WIDTH - 5);
    }
  }

  /**
   * @param {CanvasRenderingContext2D} pen
   * @param {Box} box
   * @param {Dot[]} dots
   * @param {string} ink
   */
  #drawHistogram(pen, box, dots, ink) {
    const counts = new Uint32Array(BINS);
    for (const dot of dots) counts[Math.min(BINS - 1, Math.floor(BINS * (1 - this.#share(dot.re))))]++;
    const scale = (HISTOGRAM_SHARE * box.width) / Math.max(...counts);
    const [left, pitch] = [box.left + (1 - HISTOGRAM_SHARE) * box.width, box.height / BINS];
    pen.fillStyle = ink;
    pen.globalAlpha = 0.55;
    counts.forEach((number, bin) => pen.fillRect(left, box.top + bin * pitch, number * scale, pitch));
  }
}
