/** All that the page knows of one watched session. Everything in it is bounded, however long the session runs. */

import { ServiceError } from "./client/unsmear.js";
import { pointsIn } from "./format.js";
import { Timeline } from "./timeline.js";

/** @import { Client, Session } from "./client/unsmear.js" */
/** @import { Channels, Convergence, History, Numbers, Point, Streams, Update } from "./client/wire.d.ts" */
/** @import { Dot } from "./display/scope.js" */

/** @typedef {Dot & { decision: number, sent: number | null }} Decided */

const PERSISTENCE = 1200;
const MAX_POINTS = 1200;
const RECENT_SECONDS = 15;
const ASKING_MS = 500;
/** Symbols without a known one, after which the recent BER speaks of the past. Pilots come more often than this. */
const STALE_SYMBOLS = 1000;

const newSearch = () => ({
  found: /** @type {Convergence} */ ({ symbols: null, searched: 0, final: false }),
  askedAt: 0,
  resting: false,
});

export class Feed {
  /** @type {Point[]} */
  points = [];
  /** @type {Decided[][]} for each output */
  symbols = [];
  /** @type {Dot[][]} for each input */
  received = [];
  /** @type {Channels | undefined} */
  channels;
  complex = { symbols: false, received: false };
  /** Symbols a second, as last seen while the session ran. */
  rate = 0;
  /** @type {"connecting" | "live" | "lost"} */
  connection = "connecting";

  /** @type {{ time: number, symbols: number }[]} */
  #progress = [];
  #search = newSearch();
  /** How much was known, and at which symbol that last grew. */
  #known = { count: 0, at: 0 };
  #nextSymbol = 0;
  #changed;

  /**
   * @param {Client} client
   * @param {Session} session
   * @param {() => void} changed
   */
  constructor(client, session, changed) {
    this.timeline = new Timeline((link) => client.optimum(link).catch(ignoreRefusal).finally(changed));
    this.session = session;
    this.metrics = session.info.metrics;
    this.#changed = changed;
  }

  /** How many symbols the recent span holds. */
  get recentSymbols() {
    return Math.ceil(this.rate * RECENT_SECONDS);
  }

  get info() {
    return this.session.info;
  }

  /** The server's latest word on when the MSE reached −10 dB. Only a call asks it, so only a race costs it that work. */
  convergence() {
    const search = this.#search;
    if (!search.found.final && !search.resting && search.askedAt !== this.metrics.symbols) this.#ask(search);
    return search.found;
  }

  /** @param {ReturnType<typeof newSearch>} search */
  async #ask(search) {
    Object.assign(search, { resting: true, askedAt: this.metrics.symbols });
    const found = await this.session.convergenceSearch().catch(ignoreRefusal);
    Object.assign(search, found ? { found } : { askedAt: 0 });
    this.#changed();
    setTimeout(() => {
      search.resting = false;
      this.#changed();
    }, ASKING_MS);
  }

  /**
   * Follow the session until the signal aborts. It throws if the server refuses for good.
   * @param {AbortSignal} signal
   */
  async follow(signal) {
    for await (const message of this.session.watch({ signal })) {
      if (message.type === "history") this.#takeHistory(message);
      else if (message.type === "update") this.#takeUpdate(message);
      this.connection = message.type === "disconnected" ? "lost" : "live";
      this.#changed();
    }
  }

  /** @param {History} history */
  #takeHistory({ points, events, links }) {
    this.channels = undefined; // an upload may have changed the number of streams
    [this.#search, this.#known] = [newSearch(), { count: 0, at: 0 }];
    this.points = points.map((point) => this.#withoutStaleBer(point));
    this.timeline.replace(events, links);
  }

  /** @param {Update} update */
  #takeUpdate({ metrics, start, decisions, soft, reference, received, points, events, links, channel }) {
    this.channels = channel ?? this.channels;
    points = points.map((point) => this.#withoutStaleBer(point));
    this.metrics = metrics = this.#withoutStaleBer(metrics);
    const rewound = start + decisions.length < this.#nextSymbol; // by a reset, an upload or a crash of the server
    if (rewound) [this.symbols, this.received, this.#nextSymbol] = [[], [], 0];
    this.#measureRate();
    this.timeline.append(events, links);
    for (const point of [...points, metrics]) {
      if (point.symbols > (this.points.at(-1)?.symbols ?? 0)) this.points.push(point);
    }
    if (this.points.length > MAX_POINTS) this.points = thin(this.points, this.timeline.marks, MAX_POINTS / 2);

    const fresh = Math.min(decisions.length, start + decisions.length - this.#nextSymbol);
    this.#nextSymbol = start + decisions.length;
    if (fresh <= 0) return;
    const { inputs, outputs, modulation } = this.info.equalizer;
    const [values, decided, known] = [columns(soft, outputs), columns(decisions, outputs), columns(reference, outputs)];
    const [samples, size] = [columns(received, inputs), pointsIn(modulation)];
    this.symbols = values.map((stream, output) => {
      const symbols = dots(stream).map(({ re, im }, index) => {
        const [decision, label] = [decided[output][index], known[output][index]];
        const sent = label >= 0 && label < size ? label : null;
        return { re, im, decision, sent, wrong: sent !== null && sent !== decision };
      });
      return latest(this.symbols[output], symbols.slice(-fresh));
    });
    const freshSamples = Math.ceil((received.length * fresh) / decisions.length);
    this.received = samples.map((stream, input) => latest(this.received[input], dots(stream.slice(-freshSamples))));
    this.complex = { symbols: Array.isArray(values[0][0]), received: Array.isArray(samples[0][0]) };
  }

  /**
   * @template {Point} Reading
   * @param {Reading} point the next in order
   * @returns {Reading}
   */
  #withoutStaleBer(point) {
    const count = point.bits + (point.trained_symbols ?? point.symbols);
    if (count !== this.#known.count) this.#known = { count, at: point.symbols };
    return point.symbols - this.#known.at > STALE_SYMBOLS ? { ...point, recent_ber: null } : point;
  }

  #measureRate() {
    const now = { time: performance.now() / 1000, symbols: this.metrics.symbols };
    if (now.symbols <= (this.#progress.at(-1)?.symbols ?? -1)) this.#progress = [];
    this.#progress = [...this.#progress.slice(-40), now];
    const [then] = this.#progress;
    if (now.time - then.time > 0.3) this.rate = (now.symbols - then.symbols) / (now.time - then.time);
  }
}

/**
 * At most `most` of the points: close together after the start, after each mark and before the end.
 * @param {Point[]} points
 * @param {{ symbol: number }[]} marks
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

/**
 * The values of each stream.
 * @template {unknown[]} Values
 * @param {Streams<Values>} rows
 * @param {number} streams
 * @returns {Values[]}
 */
function columns(rows, streams) {
  const column = (/** @type {number} */ at) => rows.map((row) => /** @type {Values} */ (row)[at]);
  return /** @type {Values[]} */ (streams > 1 ? Array.from({ length: streams }, (_, at) => column(at)) : [rows]);
}

/**
 * @template Item
 * @param {Item[] | undefined} kept
 * @param {Item[]} fresh
 */
const latest = (kept, fresh) => (kept ?? []).concat(fresh).slice(-PERSISTENCE);

/** @param {Numbers} numbers */
const dots = (numbers) =>
  numbers.map((value) => (Array.isArray(value) ? { re: value[0], im: value[1] } : { re: value, im: 0 }));

/** The page does without a figure that the server cannot give now. @param {unknown} error */
function ignoreRefusal(error) {
  if (!(error instanceof ServiceError)) throw error;
  return undefined;
}
