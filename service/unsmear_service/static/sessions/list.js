/** The list of the server's sessions and races, newest first, to search, watch and delete. */

import { addressOf } from "../address.js";
import { count, describe, nameOf, quoted, streamWarning, timeOf } from "../format.js";
import { announce, ask, attempt, outageEnded } from "../notices.js";
import { element, find, write } from "../page.js";
import { byRace, linkDifferences } from "../race.js";

/** @import { Client, Session } from "../client/unsmear.js" */
/** @import { Watcher } from "../watcher.js" */

const PAGE = 50;
const REFRESH_MS = 4000;

export class SessionList {
  #list = find("sessions", HTMLUListElement);
  #search = find("search", HTMLInputElement);
  #more = find("more", HTMLButtonElement);
  /** @type {Session[]} */
  #sessions = [];
  #room = PAGE;
  #listed = "";
  #requests = 0;
  #client;
  #watcher;

  /**
   * @param {Client} client
   * @param {Watcher} watcher
   */
  constructor(client, watcher) {
    this.#client = client;
    this.#watcher = watcher;
    this.#search.oninput = () => this.#show(PAGE);
    this.#more.onclick = () => this.#show(this.#room + PAGE);
    setInterval(() => watcher.live && this.refresh(), REFRESH_MS);
  }

  async refresh() {
    const request = ++this.#requests;
    const sessions = await this.#client.sessions().catch(() => null); // the sockets report what is wrong
    if (!sessions || request < this.#requests) return;
    if (this.#watcher.live) outageEnded();
    this.#sessions = sessions;
    this.#show(this.#room);
  }

  /** @param {number} room */
  #show(room) {
    this.#room = room;
    const words = this.#search.value.toLowerCase().split(/\s+/);
    const rows = byRace(this.#sessions).map((sessions) => rowOf(sessions, this.#watcher.ids));
    const found = rows.reverse().filter(({ text }) => words.every((word) => text.includes(word)));
    const shown = found.filter(({ watched }, index) => index < room || watched);
    this.#more.hidden = shown.length === found.length;
    write(this.#more, `Show more of ${count(found.length)}`);
    write("sessions-note", found.length ? "" : "No session matches.");

    const contents = JSON.stringify(shown);
    if (contents === this.#listed) return; // rebuilding would take the keyboard's focus away
    this.#listed = contents;
    const focused = this.#list.contains(document.activeElement);
    this.#list.replaceChildren(...shown.map((row) => this.#item(row)));
    const current = /** @type {HTMLElement | null} */ (this.#list.querySelector('[aria-current="true"]'));
    if (focused) current?.focus({ preventScroll: true });
  }

  /** @param {ReturnType<typeof rowOf>} row */
  #item({ ids, name, kind, time, unfair, watched }) {
    const detail = element("small");
    write(detail, [time, kind].filter(Boolean).join(" · "), unfair ? "warn" : "");
    const link = element(
      "a",
      { href: addressOf(ids), ariaCurrent: String(watched), title: `${name}: ${kind}\n${ids.join("\n")}` },
      element("span", {}, name),
      detail,
    );
    const remove = element("button", { className: "quiet", ariaLabel: `Delete ${name}` }, "✕");
    remove.onclick = () => this.#delete(ids);
    return element("li", {}, link, remove);
  }

  /** @param {string[]} ids */
  async #delete(ids) {
    await this.refresh(); // a program may have begun to stream
    const sessions = this.#sessions.filter(({ id }) => ids.includes(id));
    if (!sessions.length) return;
    const names = quoted(sessions.map(({ info }) => nameOf(info)));
    const loss = `All that has been learnt is lost.${streamWarning(sessions)}`;
    if (!(await ask({ question: `Delete ${names}?`, loss, verb: "Delete" }))) return;
    await attempt(async () => {
      await this.#watcher.delete(sessions);
      announce(`Deleted ${names}.`);
    });
    await this.refresh();
  }
}

/**
 * @param {Session[]} sessions one, or the entrants of a race
 * @param {string[]} watchedIds
 */
function rowOf(sessions, watchedIds) {
  const [ids, infos] = [sessions.map(({ id }) => id), sessions.map(({ info }) => info)];
  const unfair = linkDifferences(sessions).length > 0;
  const name = infos.map(nameOf).join(" against ");
  const kind = ids.length > 1 ? `race of ${ids.length}${unfair ? ", links differ" : ""}` : describe(infos[0]);
  const text = [name, kind, ...ids, ...infos.map(describe)].join(" ").toLowerCase();
  const watched = ids.some((id) => watchedIds.includes(id));
  return { ids, name, kind, time: timeOf(infos[0].created), unfair, text, watched };
}
