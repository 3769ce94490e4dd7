/** What makes sessions a race, and a fair one. */

/** @import { Session } from "./client/unsmear.js" */
/** @import { SessionInfo } from "./client/wire.d.ts" */

/**
 * The entrants of each race together, and every other session alone.
 * @param {Session[]} sessions
 */
export const byRace = (sessions) => [...Map.groupBy(sessions, (session) => session.info.race ?? session).values()];

/**
 * The settings in which the entrants' links differ. The pace changes nothing in the signal.
 * @param {{ info: SessionInfo }[]} entrants
 */
export function linkDifferences(entrants) {
  const links = entrants.flatMap(({ info }) => info.link ?? []);
  if (links.length && links.length < entrants.length) return ["the source of their samples"];
  const varies = (/** @type {string} */ key) => new Set(links.map((link) => JSON.stringify(link[key]))).size > 1;
  return Object.keys(links[0] ?? {}).filter((key) => key !== "symbol_rate" && varies(key));
}
