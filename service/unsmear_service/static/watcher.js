/** Keeps a feed for each session that the address names, or else for the demo, and says how the connection stands. */

import { addressOf, idsInAddress } from "./address.js";
import { ServiceError } from "./client/unsmear.js";
import { Feed } from "./feed.js";
import { nameOf } from "./format.js";
import { announce, announceOutage, outageEnded } from "./notices.js";
import { write } from "./page.js";
import { TRACES } from "./theme.js";
import { askForToken, currentToken } from "./token.js";

/** @import { Client, Session } from "./client/unsmear.js" */

const DEMO = "demo";
/** Anything else, such as nothing or a dot, would make the address of another route. */
const SESSION_ID = /^\w+$/;
const RETRY_MS = 1000;
/** A server that answers other requests, and takes longer than this to open the demo, is compiling it. */
const SLOW_MS = 1500;

export class Watcher {
  /** @type {Feed[]} */
  feeds = [];
  /** @type {Feed | undefined} the one that the readouts and scopes show */
  chosen;
  /** Whether every feed is hearing from the server. */
  live = false;

  #client;
  #host;
  #watching = new AbortController();

  /**
   * @param {Client} client
   * @param {object} host
   * @param {() => Promise<unknown>} host.prepare runs before the sessions are opened
   * @param {(same: boolean) => void} host.opened hears of new feeds, and whether they are of the same sessions
   * @param {() => void} host.refused hears that the server answers, but opens nothing
   * @param {() => void} host.changed
   */
  constructor(client, host) {
    this.#client = client;
    this.#host = host;
  }

  get ids() {
    return this.feeds.map((feed) => feed.session.id);
  }

  /** Watch what the address names, in place of what was watched. A hidden tab watches nothing, so the demo can pause. */
  watch() {
    this.#show("Connecting", "");
    return this.#try();
  }

  /** @param {string[]} ids */
  go(ids) {
    history.pushState(null, "", addressOf(ids));
    this.watch();
  }

  /** @param {Feed} feed */
  choose(feed) {
    this.chosen = feed;
    this.#host.changed();
  }

  /** Delete sessions, and go on watching the others. @param {Session[]} sessions */
  async delete(sessions) {
    const watched = sessions.some(({ id }) => this.ids.includes(id));
    if (watched) this.#watching.abort(); // or their end would be reported as news
    try {
      for (const session of sessions) {
        await session.delete();
        this.#drop(session.id);
      }
    } finally {
      if (watched) this.watch();
    }
  }

  async #try() {
    this.#watching.abort();
    const { signal } = (this.#watching = new AbortController());
    if (document.hidden) return;
    this.#client.token = currentToken();
    const named = idsInAddress().slice(0, TRACES);
    try {
      await this.#host.prepare();
      const opening = (named.length ? named : [DEMO]).map((id) => this.#open(id, signal).catch(failureOf(id)));
      const sessions = await Promise.all(opening);
      if (signal.aborted) return;
      const same = String(sessions.map(({ id }) => id)) === String(this.ids);
      this.feeds = sessions.map((session) => new Feed(this.#client, session, () => signal.aborted || this.#heard()));
      this.chosen = this.feeds.find((feed) => feed.session.id === this.chosen?.session.id) ?? this.feeds[0];
      this.#host.opened(same);
      await Promise.all(this.feeds.map((feed) => feed.follow(signal).catch(failureOf(feed.session.id))));
    } catch (error) {
      if (!signal.aborted) this.#recover(error);
    }
  }

  /**
   * @param {string} id
   * @param {AbortSignal} signal
   */
  async #open(id, signal) {
    if (!SESSION_ID.test(id)) throw new ServiceError("there is no such session", 404);
    if (id !== DEMO) return this.#client.session(id);
    let waiting = true;
    const slow = setTimeout(async () => {
      const answers = await this.#client.request("GET", "healthz").catch(() => false);
      if (answers && waiting && !signal.aborted) this.#show("Compiling the equalizer…", "warn");
    }, SLOW_MS);
    return this.#client.demo().finally(() => {
      waiting = false;
      clearTimeout(slow);
    });
  }

  /** @param {unknown} error why watching has ended */
  #recover(error) {
    if (!(error instanceof ServiceError)) throw error;
    this.#watching.abort();
    if (error.status === 401) {
      this.#show("Needs a token", "bad");
      return askForToken(() => this.watch());
    }
    const id = "id" in error ? String(error.id) : undefined;
    if (id !== undefined && (error.status === 404 || (error.status === 409 && id !== DEMO)))
      return this.#lose(id, error);
    this.#show(error.passing ? "Reconnecting" : "Refused", "bad");
    if (error.status) {
      announceOutage(error.message);
      this.#host.refused();
    }
    const ended = this.#watching;
    setTimeout(() => ended === this.#watching && this.#try(), RETRY_MS);
  }

  /**
   * Go on without a session that is gone or damaged.
   * @param {string} id
   * @param {ServiceError} error
   */
  #lose(id, { status, message }) {
    this.#drop(id);
    const known = this.feeds.find((feed) => feed.session.id === id);
    const gone = known ? `“${nameOf(known.info)}” has been deleted.` : `There is no session “${id}”.`;
    const news = status === 404 ? gone : `Session “${id}” cannot be opened: ${message}.`;
    if (id !== DEMO) announce(idsInAddress().length ? news : `${news} This is the demo instead.`, "bad");
    this.watch();
  }

  /** @param {string} id */
  #drop(id) {
    history.replaceState(null, "", addressOf(idsInAddress().filter((other) => other !== id)));
  }

  #heard() {
    const states = this.feeds.map((feed) => feed.connection);
    if (states.includes("lost")) this.#show("Reconnecting", "bad");
    else if (!states.includes("connecting")) this.#show("Live", "good");
  }

  /**
   * @param {string} status
   * @param {"good" | "warn" | "bad" | ""} tone
   */
  #show(status, tone) {
    if (tone === "good" && !this.live) outageEnded();
    this.live = tone === "good";
    write("connection", status, tone);
    this.#host.changed();
  }
}

/** Passes a failure on with the id of the session that it is about. @param {string} id */
const failureOf = (id) => (/** @type {Error} */ error) => Promise.reject(Object.assign(error, { id }));
