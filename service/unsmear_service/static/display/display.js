/** Everything that the page shows of the watched sessions: readouts, scopes, curves, channel, decisions and the race. */

import { count, decibels, nameOf, plural, pointsIn, recentBer } from "../format.js";
import { find, write } from "../page.js";
import { colour } from "../theme.js";
import { drawChannel } from "./channel.js";
import { Curves } from "./curves.js";
import { drawDecisions } from "./decisions.js";
import { writeReadouts } from "./readouts.js";
import { Scopes } from "./scope.js";
import { chosenSpan } from "./span.js";
import { writeStandings } from "./standings.js";

/** @import { Decided, Feed } from "../feed.js" */

export class Display {
  #curves = new Curves();
  #received = new Scopes(find("received", HTMLCanvasElement));
  #equalized = new Scopes(find("equalized", HTMLCanvasElement));

  /**
   * @param {Feed[]} feeds
   * @param {Feed} chosen the one that the readouts, scopes and marks are of
   */
  draw(feeds, chosen) {
    writeFailures(feeds);
    writeReadouts(chosen);
    writeStandings(feeds, chosen);

    const { received, symbols, complex, metrics } = chosen;
    const inputs = received.map((_, index) => [`input ${index + 1}`]);
    const outputs = (metrics.outputs ?? []).map((output, index) => [
      `output ${index + 1} · ${decibels(output.snr_db)}`,
      `BER ${recentBer(metrics.recent_ber === null ? { ...output, recent_ber: null } : output)}`,
    ]);
    const ink = colour(`trace-${feeds.indexOf(chosen)}`);
    this.#received.draw(received, inputs, complex.received, colour("received"));
    this.#equalized.draw(symbols, outputs, complex.symbols, ink);
    drawChannel(chosen, ink);
    write("received-note", received[0]?.length ? `latest ${plural(received[0].length, "sample")}` : "no samples yet");
    write("equalized-note", errorsAmong(symbols.flat()));
    const strip = drawDecisions(
      find("decisions", HTMLCanvasElement),
      symbols[0] ?? [],
      pointsIn(chosen.info.equalizer.modulation),
    );
    write("decisions-note", `${symbols.length > 1 ? "output 1 · " : ""}${errorsAmong(strip)}`);

    const span = chosenSpan(chosen, Math.max(...feeds.map((feed) => feed.metrics.symbols)));
    write("span-note", span.note);
    this.#curves.draw(feeds, chosen, span);
  }
}

/** @param {Feed[]} feeds */
function writeFailures(feeds) {
  const failures = feeds.flatMap(({ info }) => (info.failure ? `“${nameOf(info)}” has stopped: ${info.failure}` : []));
  write("failure", failures.join(" · "));
  find("failure", HTMLElement).hidden = !failures.length;
}

/** @param {Decided[]} symbols */
function errorsAmong(symbols) {
  const known = symbols.filter((symbol) => symbol.sent !== null);
  if (!known.length) return symbols.length ? "sent symbols unknown" : "";
  return `${count(known.filter((symbol) => symbol.wrong).length)} wrong of ${count(known.length)}`;
}
