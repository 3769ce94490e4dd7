/** The dialog that makes a session, or several that race on one link. */

import { element, find, write } from "../page.js";
import { TRACES } from "../theme.js";
import { Fields } from "./fields.js";
import { createAll, namesOf, ON_THE_PAGE } from "./making.js";

/** @import { Client, Session } from "../client/unsmear.js" */
/** @import { Schema } from "./fields.js" */

/** The settings that a link and all its equalizers share. */
const SIGNAL = ["modulation", "priors", "inputs", "outputs"];
const NAME = { type: "string", default: "", description: "A label for people." };

const [dialog, form] = [find("create", HTMLDialogElement), find("create-form", HTMLFormElement)];
const [linkBox, entrantsBox] = [find("link-fields", HTMLFieldSetElement), find("entrants", HTMLElement)];
const [add, submit] = [find("add-entrant", HTMLButtonElement), find("submit-create", HTMLButtonElement)];

/** @type {Draft | undefined} it outlasts Escape, which is easily pressed by mistake */
let kept;

/**
 * The new sessions, paused, or none if the user cancels.
 * @param {Client} client
 * @param {Record<string, Schema>} schemas
 * @returns {Promise<Session[]>}
 */
export function askForSessions(client, schemas) {
  const [draft, closed] = [(kept ??= new Draft(schemas)), new AbortController()];
  showProgress(false);
  dialog.showModal();
  return new Promise((resolve) => {
    const leave = (/** @type {Session[]} */ sessions) => {
      closed.abort();
      dialog.close();
      resolve(sessions);
    };
    const finish = (/** @type {Session[]} */ sessions) => {
      kept = undefined;
      leave(sessions);
    };
    dialog.oncancel = () => leave([]);
    find("cancel-create", HTMLButtonElement).onclick = () => finish([]);
    form.onsubmit = async (event) => {
      event.preventDefault();
      showProgress(true);
      try {
        finish(await createAll(client, draft.requests(), closed.signal));
      } catch (error) {
        if (closed.signal.aborted) return; // the form may be another draft's by now
        showProgress(false);
        write("create-problem", draft.blame(/** @type {Error} */ (error)));
      }
    };
  });
}

/** @param {boolean} working */
function showProgress(working) {
  submit.disabled = working;
  write(submit, working ? "Compiling…" : "Create");
  write("create-problem", "");
  for (const input of form.querySelectorAll("[aria-invalid]")) input.ariaInvalid = null;
}

/** The form's contents, until they are used or cancelled. */
class Draft {
  /** @type {{ fields: Fields, legend: HTMLElement }[]} */
  #entrants = [];
  #shared;
  #link;

  /** @param {Record<string, Schema>} schemas */
  constructor(schemas) {
    const [shared, equalizer] = splitOffSignal(schemas.EqualizerSettings);
    const [, link] = splitOffSignal(schemas.LinkSettings);
    this.#shared = new Fields(shared, SIGNAL);
    this.#link = new Fields(link, ["channel", "snr_db", "symbol_rate", "complex_samples"]);
    form.reset();
    form.onchange = () => this.#arrange();
    find("shared-fields", HTMLElement).replaceChildren(...this.#shared.nodes);
    linkBox.replaceChildren(...this.#link.nodes);
    entrantsBox.replaceChildren();
    add.onclick = () => this.#addEntrant(equalizer);
    this.#addEntrant(equalizer);
  }

  requests() {
    const shared = this.#shared.read();
    const source = this.#simulated && { link: { ...about(this.#link, { onLink: true }), ...shared }, ...ON_THE_PAGE };
    const entrants = this.#entrants.map(({ fields }, entrant) => about(fields, { entrant }));
    const names = entrants.length > 1 ? namesOf(entrants) : [String(entrants[0].name ?? "")];
    return entrants.map(({ name: _, ...equalizer }, index) => ({
      name: names[index],
      equalizer: { ...equalizer, ...shared },
      ...source,
    }));
  }

  /**
   * Point to the field that an error is about, and give its words with their entrant's.
   * @param {Error & { entrant?: number, onLink?: boolean, field?: string | null }} error
   */
  blame({ message, entrant, onLink, field }) {
    const key = field?.split(".").at(-1) ?? "";
    const [first] = message.replace(/^(equalizer|link)(\.|: )/, "").split(/; (?=equalizer|link)/);
    const complaint = first.includes(key) ? first : `${key}: ${first}`;
    if (this.#shared.blame(key)) return complaint;
    if (onLink || field?.startsWith("link.")) {
      this.#link.blame(key);
      return `Link: ${complaint}`;
    }
    const culprit = key && entrant !== undefined ? this.#entrants[entrant] : undefined;
    culprit?.fields.blame(key);
    return culprit && this.#entrants.length > 1 ? `${culprit.legend.textContent}: ${complaint}` : complaint;
  }

  get #simulated() {
    return new FormData(form).get("source") === "link";
  }

  /** @param {Record<string, Schema>} settings */
  #addEntrant(settings) {
    const fields = new Fields({ name: NAME, ...settings }, ["name", "structure", "detector", "rule", "preset"]);
    const entrant = { fields, legend: element("legend") };
    const remove = element("button", { type: "button", className: "quiet" }, "Remove");
    const box = element("fieldset", { className: "entrant" }, entrant.legend, ...fields.nodes, remove);
    remove.onclick = () => {
      this.#entrants = this.#entrants.filter((other) => other !== entrant);
      box.remove();
      this.#arrange();
    };
    this.#entrants.push(entrant);
    entrantsBox.append(box);
    box.querySelector("input")?.focus();
    this.#arrange();
  }

  #arrange() {
    linkBox.hidden = linkBox.disabled = !this.#simulated;
    add.disabled = !this.#simulated || this.#entrants.length === TRACES;
    this.#entrants.forEach(({ legend }, index, all) => write(legend, `Equalizer ${all.length > 1 ? index + 1 : ""}`));
  }
}

/** A model's settings of the signal, and its others. @param {Schema} schema */
function splitOffSignal({ properties = {} }) {
  const entries = Object.entries(properties);
  return [true, false].map((shared) => Object.fromEntries(entries.filter(([key]) => SIGNAL.includes(key) === shared)));
}

/**
 * The values of these fields. An error in them says where they are.
 * @param {Fields} fields
 * @param {{ entrant?: number, onLink?: boolean }} place
 */
function about(fields, place) {
  try {
    return fields.read();
  } catch (error) {
    throw Object.assign(/** @type {Error} */ (error), place);
  }
}
