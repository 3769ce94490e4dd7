/** The list of the server's sessions, and the address of a view of some of them. */

import { count, describe, nameOf } from "./format.js";
import { element, find, write } from "./page.js";

/** @import { Session } from "./client/unsmear.js" */

const MOST_LISTED = 100;

/** @param {string[]} ids */
export const addressOf = (ids) => `#${new URLSearchParams(ids.map((id) => ["session", id]))}`;

export const idsInAddress = () => new URLSearchParams(location.hash.slice(1)).getAll("session");

let listed = "";

/**
 * @param {Session[]} sessions
 * @param {string[]} watched
 * @param {(session: Session) => void} remove
 */
export function listSessions(sessions, watched, remove) {
  const shown = sessions.filter(
    (session, index) => index >= sessions.length - MOST_LISTED || watched.includes(session.id),
  );
  write("sessions-note", shown.length < sessions.length ? `and ${count(sessions.length - shown.length)} more` : "");
  const contents = JSON.stringify([watched, shown.map(({ info }) => [info.id, describe(info)])]);
  if (contents === listed) return; // rebuilding would take the keyboard's focus away
  listed = contents;

  const list = find("sessions", HTMLUListElement);
  const focused = list.contains(document.activeElement);
  list.replaceChildren(
    ...shown.map((session) => {
      const name = nameOf(session.info);
      const link = element(
        "a",
        {
          href: addressOf([session.id]),
          ariaCurrent: String(watched.includes(session.id)),
          title: `${name}: ${describe(session.info)}`,
        },
        element("span", {}, name),
        element("small", {}, describe(session.info)),
      );
      const onclick = () => confirm(`Delete “${name}” and all that it has learnt?`) && remove(session);
      return element(
        "li",
        {},
        link,
        element("button", { className: "quiet", ariaLabel: `Delete ${name}`, onclick }, "✕"),
      );
    }),
  );
  if (focused) /** @type {HTMLElement | null} */ (list.querySelector('[aria-current="true"]'))?.focus();
}
