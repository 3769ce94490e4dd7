/** Making sessions: the dialog, and the race of the AECBP paper. */

import { Fields } from "./fields.js";
import { element, find, write } from "./page.js";
import { TRACES } from "./theme.js";

/** @import { Client, Session } from "./client/unsmear.js" */
/** @import { NewSession } from "./client/wire.d.ts" */
/** @import { Schema } from "./fields.js" */

const PAPER_LINK = { channel: "paper", snr_db: 20, symbol_rate: 2000 };
const PAPER_RACERS = { aecbp: "AECBP", bp: "Plain BP" };

/**
 * AECBP and plain BP on the paper's network and link, paused at the start. An earlier such race is used again.
 * @param {Client} client
 */
export async function paperRace(client) {
  const existing = await client.sessions();
  const racers = Object.entries(PAPER_RACERS).map(async ([rule, name]) => {
    const racer = existing.find(
      ({ info }) => info.name === name && info.equalizer.preset === "paper" && info.while_watched,
    );
    const equalizer = { preset: /** @type {const} */ ("paper"), rule, training_symbols: 10_000 };
    if (!racer) return client.create({ name, equalizer, link: PAPER_LINK, running: false, while_watched: true });
    await racer.update({ running: false, link: PAPER_LINK });
    await racer.reset();
    return racer;
  });
  return Promise.all(racers);
}

/**
 * Ask for the settings of a session, or of several that race on one link, and create them paused.
 * @param {Client} client
 * @param {Record<string, Schema>} schemas
 * @param {(sessions: Session[]) => void} created
 */
export function askForSessions(client, schemas, created) {
  const [dialog, form] = [find("create", HTMLDialogElement), find("create-form", HTMLFormElement)];
  const [linkBox, add] = [find("link-fields", HTMLFieldSetElement), find("add-entrant", HTMLButtonElement)];
  const { modulation, ...equalizerSettings } = schemas.EqualizerSettings.properties ?? {};
  const { modulation: _, ...linkSettings } = schemas.LinkSettings.properties ?? {};

  const shared = new Fields({ modulation }, ["modulation"]);
  const link = new Fields(linkSettings, ["channel", "snr_db", "symbol_rate"]);
  /** @type {Set<Fields>} */
  const entrants = new Set();
  const simulated = () => new FormData(form).get("source") === "link";
  const refresh = () => {
    linkBox.hidden = linkBox.disabled = !simulated();
    add.disabled = !simulated() || entrants.size === TRACES;
  };

  add.onclick = () => {
    const name = { type: "string", default: "", description: "A label for people." };
    const fields = new Fields({ name, ...equalizerSettings }, ["name", "structure", "rule", "preset"]);
    const remove = element("button", { type: "button", className: "quiet" }, "Remove");
    const box = element(
      "fieldset",
      { className: "entrant" },
      element("legend", {}, "Equalizer"),
      ...fields.nodes,
      remove,
    );
    remove.onclick = () => {
      entrants.delete(fields);
      box.remove();
      refresh();
    };
    entrants.add(fields);
    find("entrants", HTMLElement).append(box);
    box.querySelector("input")?.focus();
    refresh();
  };

  form.onchange = refresh;
  form.onsubmit = async (event) => {
    event.preventDefault();
    const requests = [...entrants].map(({ values: { name, ...equalizer } }) => ({
      name: name ?? (entrants.size > 1 ? Object.values(equalizer).join(" ").slice(0, 60) || "default" : ""),
      equalizer: { ...equalizer, ...shared.values },
      ...(simulated() && { link: link.values, running: false, while_watched: true }),
    }));
    const submit = /** @type {HTMLButtonElement} */ (form.querySelector(".primary"));
    submit.disabled = true;
    write(submit, "Compiling…");
    write("create-problem", "");
    try {
      created(await createAll(client, requests));
      dialog.close();
    } catch (error) {
      write("create-problem", /** @type {Error} */ (error).message);
    }
    submit.disabled = false;
    write(submit, "Create");
  };

  form.reset();
  find("shared-fields", HTMLElement).replaceChildren(...shared.nodes);
  linkBox.replaceChildren(...link.nodes);
  find("entrants", HTMLElement).replaceChildren();
  write("create-problem", "");
  find("cancel-create", HTMLButtonElement).onclick = () => dialog.close();
  add.disabled = false;
  add.click();
  dialog.showModal();
}

/**
 * All of the sessions or, if one is refused, none.
 * @param {Client} client
 * @param {NewSession[]} requests
 */
async function createAll(client, requests) {
  const sessions = [];
  try {
    for (const request of requests) sessions.push(await client.create(request));
    return sessions;
  } catch (error) {
    await Promise.all(sessions.map((session) => session.delete()));
    throw error;
  }
}
