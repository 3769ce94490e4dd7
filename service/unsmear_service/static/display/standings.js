/** The table of a race. */

import { count, decibels, describeReceiver, errorRate, nameOf, short, toDecibels } from "../format.js";
import { element, find, write } from "../page.js";
import { linkDifferences } from "../race.js";

/** @import { Feed } from "../feed.js" */

/** The running MSE that counts as converged, as in the AECBP paper. */
const CONVERGED_MSE = 0.1;

const body = find("racers", HTMLTableSectionElement);

/**
 * @param {Feed[]} feeds
 * @param {(feed: Feed) => void} choose
 */
export function lineUp(feeds, choose) {
  const racers = feeds.length > 1 ? feeds : [];
  find("race", HTMLElement).hidden = !racers.length;
  const rows = racers.map((feed, trace) => {
    const button = element("button", { className: "quiet lamp", onclick: () => choose(feed) }, nameOf(feed.info));
    button.style.color = `var(--trace-${trace})`;
    return element("tr", {}, element("td", {}, button), ...Array.from({ length: 5 }, () => element("td")));
  });
  const focused = [...body.rows].findIndex((row) => row.contains(document.activeElement));
  body.replaceChildren(...rows);
  rows[focused]?.querySelector("button")?.focus({ preventScroll: true });
}

/**
 * @param {Feed[]} feeds
 * @param {Feed} chosen
 */
export function writeStandings(feeds, chosen) {
  const differences = linkDifferences(feeds).join(", ");
  write("race-note", differences && `Not a fair race: the links differ in ${differences}.`, "warn");
  [...body.rows].forEach((row, index) => {
    const feed = feeds[index];
    const { symbols, mse, ber, bit_errors } = feed.metrics;
    row.querySelector("button")?.setAttribute("aria-pressed", String(feed === chosen));
    const figures = [convergence(feed), symbols ? decibels(toDecibels(mse)) : "–", errorRate(ber), short(bit_errors)];
    [describeReceiver(feed.info), ...figures].forEach((text, column) => write(row.cells[column + 1], text));
  });
}

/** The server's figure, or what the curve shows where the server has none. @param {Feed} feed */
function convergence(feed) {
  const { symbols, searched, final } = feed.convergence();
  if (symbols !== null) return count(symbols);
  const by = feed.points.find((point) => point.symbols > 0 && point.mse <= CONVERGED_MSE)?.symbols;
  if (by) return final ? `≤ ${count(by)}` : "…";
  return final && searched ? `> ${count(searched)}` : "not yet";
}
