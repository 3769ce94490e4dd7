/** All that the page knows of one watched session. Everything in it is bounded, however long the session runs. */

import { decibels, MODES } from "./format.js";

/** @import { Session } from "./client/unsmear.js" */
/** @import { Event, LinkSettings, Numbers, Point, SessionInfo, SessionPatch, Update } from "./client/wire.d.ts" */
/** @import { Dot } from "./scope.js" */

/** @typedef {Dot & { decision: number, sent: number | null }} Decided */
/** @typedef {{ symbol: number, kind: "mode" | "lock" | "link", label: string, alarm: boolean }} Mark */

const UNKNOWN = 255;
const PERSISTENCE = 1200;
const MAX_MARKS = 40;
const MAX_POINTS = 1200;
const RECENT_SECONDS = 15;
/** Marks within this many symbols of each other belong to one change. */
const BURST = 1000;

export class Feed {
  /** @type {Point[]} */
  points = [];
  /** @type {Mark[]} changes of mode, lock and link, in order */
  marks = [];
  /** @type {Decided[]} */
  symbols = [];
  /** @type {Dot[]} */
  received = [];
  complex = { symbols: false, received: false };
  /** @type {number | null} */
  optimum = null;
  /** Symbols a second, as last seen while the session ran. */
  rate = 0;
  /** @type {"connecting" | "live" | "lost"} */
  connection = "connecting";

  /** @type {{ time: number, symbols: number }[]} */
  #progress = [];
  /** @type {SessionInfo | null} */
  #confirmed = null;
  #nextSymbol = 0;
  #changed;

  /**
   * @param {Session} session
   * @param {() => void} changed
   */
  constructor(session, changed) {
    this.session = session;
    this.info = session.info;
    this.metrics = session.info.metrics;
    this.#changed = changed;
  }

  /** How many symbols the recent span holds. */
  get recentSymbols() {
    return Math.ceil(this.rate * RECENT_SECONDS);
  }

  /** The symbol from which the link has been as it is now. */
  get linkSince() {
    return this.marks.findLast((mark) => mark.kind === "link")?.symbol ?? 0;
  }

  /** Where the last change began. A new channel, the loss of lock, retraining and the relock are all one change. */
  get lastChange() {
    const cause = this.marks.findLast((mark, index) => {
      const alone = mark.symbol - (this.marks[index - 1]?.symbol ?? 0) > BURST;
      return mark.kind === "link" || (alone && (mark.alarm || (mark.kind === "mode" && this.info.mode !== "auto")));
    });
    return cause?.symbol ?? 0;
  }

  /**
   * Follow the session until the signal aborts. It throws if the server refuses for good.
   * @param {AbortSignal} signal
   */
  async follow(signal) {
    for await (const message of this.session.watch({ signal })) {
      if (message.type === "session") this.#takeSettings(message.session);
      else if (message.type === "history") this.#takeHistory(message.points, message.events);
      else if (message.type === "update") this.#takeUpdate(message);
      this.connection = message.type === "disconnected" ? "lost" : "live";
      this.#changed();
    }
  }

  /** @param {SessionPatch} changes */
  async update(changes) {
    this.#confirmed = await this.session.update(changes);
  }

  /** @param {SessionInfo} info */
  #takeSettings(info) {
    const change = linkChange(this.info.link, info.link);
    if (change) {
      // A viewer hears of a change a little late. The reply to this page's own change has the very symbol.
      const exact = this.#confirmed && !linkChange(this.#confirmed.link, info.link) ? this.#confirmed : info;
      this.#confirmed = null;
      this.#mark([{ symbol: exact.metrics.symbols, kind: "link", label: change, alarm: false }]);
    }
    this.info = info;
    this.metrics = info.metrics;
    if (change || this.connection !== "live") this.#askOptimum();
  }

  async #askOptimum() {
    const { link } = this.info;
    this.optimum = null;
    const optimum = link && (await this.session.optimum().catch(() => null)); // the socket reports what is wrong
    if (!linkChange(link, this.info.link)) this.optimum = optimum;
    this.#changed();
  }

  /**
   * @param {Point[]} points
   * @param {Event[]} events
   */
  #takeHistory(points, events) {
    this.points = points;
    this.marks = this.marks.filter((mark) => mark.kind === "link"); // the server keeps only the others
    this.#mark(events.map(markOf));
  }

  /** @param {Update} update */
  #takeUpdate({ metrics, start, decisions, soft, reference, received, points, events }) {
    this.metrics = metrics;
    if (start + decisions.length < this.#nextSymbol) this.#rewind();
    this.#measureRate();
    this.#mark(events.map(markOf));
    for (const point of [...points, metrics]) {
      if (point.symbols > (this.points.at(-1)?.symbols ?? 0)) this.points.push(point);
    }
    if (this.points.length > MAX_POINTS) this.points = thin(this.points, this.marks, MAX_POINTS / 2);

    const fresh = Math.min(decisions.length, start + decisions.length - this.#nextSymbol);
    this.#nextSymbol = start + decisions.length;
    if (fresh <= 0) return;
    const symbols = dots(soft).map((dot, index) => {
      const [decision, sent] = [decisions[index], reference[index] === UNKNOWN ? null : (reference[index] ?? null)];
      return { re: dot.re, im: dot.im, decision, sent, wrong: sent !== null && sent !== decision };
    });
    const freshSamples = Math.ceil((received.length * fresh) / decisions.length);
    this.symbols = this.symbols.concat(symbols.slice(-fresh)).slice(-PERSISTENCE);
    this.received = this.received.concat(dots(received.slice(-freshSamples))).slice(-PERSISTENCE);
    this.complex = { symbols: Array.isArray(soft[0]), received: Array.isArray(received[0]) };
  }

  /** After a reset, an upload or a crash of the server, forget what now lies in the future. */
  #rewind() {
    this.marks = this.marks.filter((mark) => mark.symbol <= this.metrics.symbols);
    [this.symbols, this.received, this.#nextSymbol] = [[], [], 0];
  }

  #measureRate() {
    const now = { time: performance.now() / 1000, symbols: this.metrics.symbols };
    if (now.symbols <= (this.#progress.at(-1)?.symbols ?? -1)) this.#progress = [];
    this.#progress = [...this.#progress.slice(-40), now];
    const [then] = this.#progress;
    if (now.time - then.time > 0.3) this.rate = (now.symbols - then.symbols) / (now.time - then.time);
  }

  /** @param {Mark[]} marks */
  #mark(marks) {
    this.marks = [...this.marks, ...marks].sort((a, b) => a.symbol - b.symbol).slice(-MAX_MARKS);
  }
}

/**
 * At most `most` of the points: close together after the start, after each mark and before the end.
 * @param {Point[]} points
 * @param {Mark[]} marks
 * @param {number} most
 */
export function thin(points, marks, most) {
  const end = points[points.length - 1].symbols;
  for (let spacing = 0.01; points.length > most; spacing *= 1.5) {
    let kept = -Infinity;
    points = points.filter(({ symbols }) => {
      const sinceMark = symbols - (marks.findLast((mark) => mark.symbol <= symbols)?.symbol ?? 0);
      if (symbols - kept <= spacing * Math.min(sinceMark, end - symbols)) return false;
      kept = symbols;
      return true;
    });
  }
  return points;
}

/** @param {Numbers} numbers */
const dots = (numbers) =>
  numbers.map((value) => (Array.isArray(value) ? { re: value[0], im: value[1] } : { re: value, im: 0 }));

/** @param {Event} event */
function markOf({ symbol, kind, mode, locked }) {
  const label = kind === "mode" ? MODES[mode].toLowerCase() : locked ? "locked" : "lock lost";
  return { symbol, kind, label, alarm: kind === "lock" && !locked };
}

/**
 * A label for what has changed in the signal, or null.
 * @param {LinkSettings | null} before
 * @param {LinkSettings | null} after
 */
function linkChange(before, after) {
  if (!before || !after) return null;
  const changed = Object.keys(after).find((key) => key !== "symbol_rate" && String(before[key]) !== String(after[key]));
  if (changed === "snr_db") return `SNR ${decibels(after.snr_db)}`;
  return changed ? `new ${changed.replaceAll("_", " ")}` : null;
}
