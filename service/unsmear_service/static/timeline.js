/** What has happened in a session: its changes of mode, lock and link, and the optimum that each link allows. */

import { decibels, dopplerSpread, MODES } from "./format.js";

/** @import { Event, LinkSettings, LinkStep, Mode } from "./client/wire.d.ts" */

/** @typedef {{ symbol: number, kind: string, label: string, alarm: boolean }} Mark */
/** @typedef {{ from: number, to: number }} Stretch */

/** As on the server. The first events stay, so that no number of later ones pushes out the start. */
const [FIRST_EVENTS, LATEST_EVENTS, MAX_LINKS] = [10, 90, 40];
/** Marks within this many symbols of each other belong to one change. */
const ONE_CHANGE = 1000;
/** This many losses of lock on one link, each within so many symbols of the last, get one mark. */
const [FLAPS, FLAP_SYMBOLS] = [3, 100_000];

const keyOf = (/** @type {LinkSettings} */ link) => JSON.stringify(link);

export class Timeline {
  /** @type {Mark[]} in order */
  marks = [];

  /** @type {Event[]} */
  #events = [];
  /** @type {LinkStep[]} */
  #links = [];
  /** @type {Map<string, number | null>} */
  #optima = new Map();
  #fetching = false;
  #askOptimum;

  /** @param {(link: LinkSettings) => Promise<number | null | undefined>} askOptimum undefined if it has failed */
  constructor(askOptimum) {
    this.#askOptimum = askOptimum;
  }

  /**
   * @param {Event[]} events
   * @param {LinkStep[]} links
   */
  replace(events, links) {
    this.#events = events.toSpliced(FIRST_EVENTS, events.length - FIRST_EVENTS - LATEST_EVENTS);
    this.#links = links
      .filter(({ symbol }, index) => symbol !== links[index + 1]?.symbol) // it was changed again in a pause
      .filter(({ link }, index, all) => index === 0 || keyOf(link) !== keyOf(all[index - 1].link))
      .slice(-MAX_LINKS);
    const keys = this.#links.map(({ link }) => keyOf(link));
    this.#optima = new Map([...this.#optima].filter(([key]) => keys.includes(key)));
    const changes = this.#links.slice(1).map(({ symbol, link }, index) => {
      return { symbol, kind: "link", label: difference(this.#links[index].link, link), alarm: false };
    });
    // Each burst also changes mode and lock, and marks for them all would hide the curves.
    const burst = this.#events.findLast(({ kind }) => kind === "burst");
    const marks = [...(burst ? [burst] : this.#events).map(markOf), ...changes];
    this.marks = withoutFlaps(
      marks.sort((a, b) => a.symbol - b.symbol),
      this.#forgotten(),
    );
    this.#fetchOptima();
  }

  /**
   * @param {Event[]} events
   * @param {LinkStep[]} links
   */
  append(events, links) {
    if (events.length || links.length) this.replace([...this.#events, ...events], [...this.#links, ...links]);
  }

  /**
   * Where the optimum is known and is a fair yardstick. It is not in training, where the equalizer is fed the sent
   * symbols and may beat it.
   * @param {Mode} mode the one in force
   * @returns {(Stretch & { ber: number })[]}
   */
  optimumSteps(mode) {
    const untaught = stretches(this.#turns(mode)).filter(({ training }) => !training);
    return stretches(this.#links).flatMap((step) => {
      const ber = this.#optima.get(keyOf(step.link)) ?? null;
      if (ber === null) return [];
      return untaught
        .map(({ from, to }) => ({ from: Math.max(from, step.from), to: Math.min(to, step.to), ber }))
        .filter(({ from, to }) => from < to);
    });
  }

  /**
   * Where the last change began. A new channel, the loss of lock, retraining and the relock are all one change.
   * @param {boolean} held whether the mode is the user's choice
   */
  lastChange(held) {
    const cause = this.marks.findLast((mark, index) => {
      const alone = mark.symbol - (this.marks[index - 1]?.symbol ?? 0) > ONE_CHANGE;
      return mark.kind === "link" || (alone && (mark.alarm || (mark.kind === "mode" && held)));
    });
    return cause?.symbol ?? 0;
  }

  /** The stretch between the first events and the latest, whose own have been dropped. */
  #forgotten() {
    const full = this.#events.length === FIRST_EVENTS + LATEST_EVENTS;
    return { from: full ? this.#events[FIRST_EVENTS - 1].symbol : 0, to: full ? this.#events[FIRST_EVENTS].symbol : 0 };
  }

  /** Where training starts and stops. Events do not say which mode a change left, so that may have been training. */
  #turns(/** @type {Mode} */ mode) {
    const [first = { kind: "none", mode }] = this.#events;
    const atStart = (first.kind === "mode") !== (first.mode === "training");
    return [
      { symbol: 0, training: atStart },
      ...this.#events.map((event) => ({ symbol: event.symbol, training: event.mode === "training" })),
    ].filter(({ training }, index, all) => training !== all[index - 1]?.training);
  }

  /** One at a time and the newest first, since each costs the server a simulation. */
  async #fetchOptima() {
    const lacking = this.#links.findLast(({ link }) => !this.#optima.has(keyOf(link)));
    if (!lacking || this.#fetching) return;
    this.#fetching = true;
    const ber = await this.#askOptimum(lacking.link);
    this.#fetching = false;
    if (ber === undefined) return;
    this.#optima.set(keyOf(lacking.link), ber);
    this.#fetchOptima();
  }
}

/**
 * Each of these holds until the next.
 * @template {{ symbol: number }} Start
 * @param {Start[]} starts
 */
const stretches = (starts) =>
  starts.map((start, index) => ({ ...start, from: start.symbol, to: starts[index + 1]?.symbol ?? Infinity }));

/**
 * One mark for a lock that comes and goes, in place of all from its first loss to its last.
 * @param {Mark[]} marks in order
 * @param {Stretch} forgotten it is no sign of calm
 */
function withoutFlaps(marks, { from, to }) {
  const remembered = (/** @type {Mark} */ { symbol }) => Math.min(symbol, from) + Math.max(symbol - to, 0);
  /** @type {Mark[][]} */
  const runs = [[]];
  for (const mark of marks) {
    const last = runs[runs.length - 1].at(-1);
    if (mark.kind === "link" || (last && remembered(mark) - remembered(last) > FLAP_SYMBOLS)) runs.push([]);
    if (mark.alarm) runs[runs.length - 1].push(mark);
  }
  for (const losses of runs.filter((run) => run.length >= FLAPS)) {
    const [first, last] = [losses[0], losses[losses.length - 1]];
    const at = marks.indexOf(first);
    marks = marks.toSpliced(at, marks.indexOf(last) - at + 1, { ...first, label: "lock comes and goes" });
  }
  return marks;
}

/** @param {Event} event */
function markOf({ symbol, kind, mode, locked }) {
  const found = { burst: "latest burst", frame: "frame found" };
  const labels = { mode: MODES[mode].toLowerCase(), lock: locked ? "locked" : "lock lost", ...found };
  return { symbol, kind, label: labels[kind] ?? kind, alarm: kind === "lock" && !locked };
}

/**
 * @param {LinkSettings} before
 * @param {LinkSettings} after
 */
function difference(before, after) {
  const changed = Object.keys(after).find((key) => JSON.stringify(before[key]) !== JSON.stringify(after[key]));
  if (changed === "fading") return `fading ${dopplerSpread(after.fading)}`;
  if (changed === "distortion") return after.distortion === "none" ? "no distortion" : after.distortion;
  return changed === "snr_db" ? `SNR ${decibels(after.snr_db)}` : `new ${(changed ?? "link").replaceAll("_", " ")}`;
}
