/** Making several sessions at once, as for a race. A race always gets new ones, and leaves all others alone. */

/** @import { Client, Session } from "../client/unsmear.js" */
/** @import { NewSession } from "../client/wire.d.ts" */

const MAX_NAME = 60;

/** A link made on the page waits to be started with its rivals, and then runs only while somebody watches. */
export const ON_THE_PAGE = { running: false, while_watched: true };

/** @type {NewSession[]} */
export const PAPER_RACE = Object.entries({ aecbp: "AECBP", bp: "Plain BP" }).map(([rule, name]) => ({
  name,
  equalizer: { preset: "paper", rule, training_symbols: 10_000 },
  link: { channel: "paper", snr_db: 20, symbol_rate: 2000 },
  ...ON_THE_PAGE,
}));

/** @type {NewSession[]} 16-QAM through a filter, a power amplifier and a path with echoes */
export const NETWORK_RACE = /** @type {const} */ (["mlp", "sequence"]).map((structure) => ({
  name: structure === "mlp" ? "Default" : "Sequence",
  equalizer: { structure },
  link: {
    modulation: "16qam",
    channel: [0.25, 1, 0.35],
    distortion: "amplifier",
    after: [1, 0.5, 0.25],
    snr_db: 23,
    symbol_rate: 2000,
  },
  ...ON_THE_PAGE,
}));

/**
 * All of the sessions, or none if one is refused or the signal aborts. A refusal's `entrant` says which it was.
 * @param {Client} client
 * @param {NewSession[]} requests
 * @param {AbortSignal} [signal]
 */
export async function createAll(client, requests, signal) {
  /** @type {Session[]} */
  const sessions = [];
  const race = requests.length > 1 ? crypto.getRandomValues(new BigUint64Array(1))[0].toString(16) : null;
  const discard = () => Promise.allSettled(sessions.splice(0).map((session) => session.delete()));
  signal?.addEventListener("abort", discard); // at once, since the tab may close before the next answer comes
  try {
    for (const request of requests) {
      sessions.push(await client.create({ ...request, race })); // not aborted, since only its answer has the id to delete
      signal?.throwIfAborted();
    }
    return sessions;
  } catch (error) {
    const entrant = sessions.length;
    await discard();
    throw Object.assign(/** @type {Error} */ (error), { entrant });
  } finally {
    signal?.removeEventListener("abort", discard);
  }
}

/**
 * A name for each entrant of a race: the one given, or else the settings in which it differs from the others.
 * Names that are still alike are numbered.
 * @param {Record<string, unknown>[]} entrants
 */
export function namesOf(entrants) {
  /** @param {string} key */
  const varies = (key) => new Set(entrants.map((entrant) => JSON.stringify(entrant[key]))).size > 1;
  const names = entrants.map(({ name, ...settings }) => {
    const own = Object.entries(settings).filter(([key]) => varies(key));
    const words = own.map(([key, value]) => (typeof value === "string" ? value : `${key} ${value}`));
    const plain = Object.keys(settings).length ? "base" : "default";
    return String(name ?? (words.join(", ").slice(0, MAX_NAME) || plain));
  });
  return names.map((name, index) =>
    names.indexOf(name) === names.lastIndexOf(name) ? name : `${name} (${index + 1})`,
  );
}
