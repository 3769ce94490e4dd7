/** Everything that the page shows of the watched sessions: readouts, scopes, curves, decisions and the race. */

import { Curves } from "./curves.js";
import { drawDecisions } from "./decisions.js";
import { count, decibels, describe, errorRate, MODES, nameOf, plural, short, toDecibels } from "./format.js";
import { element, find, write } from "./page.js";
import { Scope } from "./scope.js";
import { around, recent } from "./span.js";
import { colour } from "./theme.js";

/** @import { Feed } from "./feed.js" */

/** The running MSE that counts as converged, as in the AECBP paper. */
const CONVERGED_MSE = 0.1;
/** An equalizer can be locked to its own decisions and yet be inverted or shifted, which only the BER shows. */
const HOPELESS_BER = 0.35;

export class Display {
  #curves = new Curves();
  #received = new Scope(find("received", HTMLCanvasElement));
  #equalized = new Scope(find("equalized", HTMLCanvasElement));
  #racers = find("racers", HTMLTableSectionElement);

  /**
   * List the sessions of a race.
   * @param {Feed[]} feeds
   * @param {(feed: Feed) => void} choose
   */
  lineUp(feeds, choose) {
    find("race", HTMLElement).hidden = feeds.length < 2;
    const rows = feeds.map((feed, trace) => {
      const button = element("button", { className: "quiet lamp", onclick: () => choose(feed) }, nameOf(feed.info));
      button.style.color = `var(--trace-${trace})`;
      return element("tr", {}, element("td", {}, button), ...Array.from({ length: 4 }, () => element("td")));
    });
    this.#racers.replaceChildren(...rows);
  }

  /**
   * @param {Feed[]} feeds
   * @param {Feed} chosen the one that the readouts, scopes and marks are of
   */
  draw(feeds, chosen) {
    writeReadouts(chosen);
    feeds.forEach((feed, row) => writeStanding(this.#racers.rows[row], feed, feed === chosen));

    const { received, symbols, complex } = chosen;
    this.#received.draw(received, complex.received, colour("received"));
    this.#equalized.draw(symbols, complex.symbols, colour(`trace-${feeds.indexOf(chosen)}`));
    write("received-note", received.length ? `latest ${plural(received.length, "sample")}` : "no samples yet");
    write("equalized-note", errorsAmong(symbols));
    write("decisions-note", errorsAmong(drawDecisions(find("decisions", HTMLCanvasElement), symbols)));

    const span = chosenSpan(chosen, Math.max(...feeds.map((feed) => feed.metrics.symbols)));
    write("span-note", span.note);
    this.#curves.draw(feeds, chosen, span);
  }
}

/**
 * @param {Feed} feed
 * @param {number} now
 */
function chosenSpan(feed, now) {
  const kind = find("span", HTMLFieldSetElement).querySelector(":checked")?.getAttribute("value");
  if (kind === "recent") return recent(Math.max(0, now - feed.recentSymbols), now);
  return around(kind === "change" ? feed.lastChange : 0, now);
}

/** @param {Feed} feed */
function writeReadouts({ info, metrics, optimum, rate, marks }) {
  const { bits, bit_errors, invalid_samples } = metrics;
  write("title", `${nameOf(info)} · ${describe(info)}`);
  write("mode-now", MODES[metrics.mode], metrics.mode === "frozen" ? "warn" : "");
  write("mode-note", `${info.mode === "auto" ? "auto" : "held"} · trained on ${short(metrics.trained_symbols)}`);
  write(
    "lock",
    metrics.locked ? "Locked" : "No lock",
    metrics.locked ? "good" : marks.some((mark) => mark.alarm) ? "bad" : "warn",
  );
  if (metrics.mode !== "training" && (metrics.recent_ber ?? 0) > HOPELESS_BER)
    write("lock-note", "needs training", "bad");
  else write("lock-note", metrics.phase_ambiguous ? "phase ambiguous" : `slicer SNR ${decibels(metrics.snr_db)}`);
  write("recent-ber", errorRate(metrics.recent_ber));
  write(
    "recent-ber-note",
    optimum === null ? `estimated ${errorRate(metrics.estimated_ber)}` : `optimum ${errorRate(optimum)}`,
  );
  write("ber", errorRate(metrics.ber));
  write("ber-note", bits ? `${plural(bit_errors, "error")} in ${plural(bits, "bit")}` : "no bits scored yet");
  write("mse", decibels(toDecibels(metrics.mse)));
  write("mse-note", `EVM ${(100 * metrics.evm).toFixed(1)}%`);
  if (!metrics.symbols)
    for (const id of ["lock-note", "recent-ber-note", "mse", "mse-note"]) write(id, id === "mse" ? "–" : "");
  write("symbols", metrics.symbols < 1e7 ? count(metrics.symbols) : short(metrics.symbols));
  const idle = info.link ? !info.running && "paused" : !info.streaming && "no stream";
  const invalid = invalid_samples ? ` · ${short(invalid_samples)} invalid` : "";
  write(
    "symbols-note",
    (idle || `${short(Number(rate.toPrecision(2)))} a second`) + invalid,
    idle || invalid ? "warn" : "",
  );
}

/**
 * @param {HTMLTableRowElement} row
 * @param {Feed} feed
 * @param {boolean} chosen
 */
function writeStanding(row, { points, metrics }, chosen) {
  const converged = points.find((point) => point.symbols > 0 && point.mse <= CONVERGED_MSE);
  row.querySelector("button")?.setAttribute("aria-pressed", String(chosen));
  [
    converged ? count(converged.symbols) : "not yet",
    decibels(toDecibels(metrics.mse)),
    errorRate(metrics.ber),
    short(metrics.bit_errors),
  ].forEach((text, column) => write(row.cells[column + 1], text));
}

/** @param {Feed["symbols"]} symbols */
function errorsAmong(symbols) {
  const known = symbols.filter((symbol) => symbol.sent !== null);
  if (!known.length) return symbols.length ? "sent symbols unknown" : "";
  return `${count(known.filter((symbol) => symbol.wrong).length)} wrong of ${count(known.length)}`;
}
