/** The dashboard: joins the watched sessions to the display, the controls and the list. */

import { Client } from "./client/unsmear.js";
import { Controls } from "./controls/controls.js";
import { Display } from "./display/display.js";
import { showSpan } from "./display/span.js";
import { lineUp } from "./display/standings.js";
import { attempt } from "./notices.js";
import { find } from "./page.js";
import { choices } from "./sessions/fields.js";
import { askForSessions } from "./sessions/form.js";
import { SessionList } from "./sessions/list.js";
import { createAll, NETWORK_RACE, PAPER_RACE } from "./sessions/making.js";
import { followTheme } from "./theme.js";
import { Watcher } from "./watcher.js";

/** @import { Session } from "./client/unsmear.js" */
/** @import { NewSession } from "./client/wire.d.ts" */
/** @import { Schema } from "./sessions/fields.js" */

const FRAME_MS = 45;

const client = new Client(new URL(".", location.href));
const watcher = new Watcher(client, { prepare: readSchemas, opened, refused: () => list.refresh(), changed: redraw });
const display = new Display();
const controls = new Controls(client, watcher);
const list = new SessionList(client, watcher);

/** @type {Record<string, Schema> | undefined} */
let schemas;
let drawing = false;

async function readSchemas() {
  if (schemas) return schemas;
  const all = (await client.json("GET", "openapi.json")).components.schemas;
  for (const name of ["EqualizerSettings", "LinkSettings"]) all[name] ??= all[`${name}-Input`];
  const { channel, distortion } = all.LinkSettings.properties;
  controls.link.offer(choices(channel), choices(distortion));
  return (schemas = /** @type {Record<string, Schema>} */ (all));
}

/** @param {boolean} same whether the sessions are those that were watched before */
function opened(same) {
  lineUp(watcher.feeds, (feed) => watcher.choose(feed));
  if (!same) {
    showSpan("run");
    scrollTo(0, 0); // on a phone, what opens them is far below them
  }
  list.refresh();
  redraw();
}

/** Draw soon, and once for however many messages come meanwhile. */
function redraw() {
  if (drawing) return;
  drawing = true;
  setTimeout(() => {
    drawing = false;
    if (watcher.chosen) display.draw(watcher.feeds, watcher.chosen);
    controls.show();
  }, FRAME_MS);
}

/** Show new sessions, and start their links together. @param {Session[]} sessions */
async function start(sessions) {
  watcher.go(sessions.map(({ id }) => id));
  await Promise.all(sessions.map((session) => session.info.link && session.update({ running: true })));
}

/**
 * @param {string} id of a button, which is not disabled meanwhile, since it would lose the focus
 * @param {NewSession[]} entrants
 */
function offerRace(id, entrants) {
  const button = find(id, HTMLButtonElement);
  const label = button.textContent;
  button.onclick = async () => {
    if (button.ariaDisabled) return;
    Object.assign(button, { ariaDisabled: "true", textContent: "Compiling…" });
    await attempt(async () => start(await createAll(client, entrants)));
    Object.assign(button, { ariaDisabled: null, textContent: label });
  };
}

offerRace("network-race", NETWORK_RACE);
offerRace("paper-race", PAPER_RACE);
find("new", HTMLButtonElement).onclick = () =>
  attempt(async () => {
    const sessions = await askForSessions(client, await readSchemas());
    if (sessions.length) await start(sessions);
  });
find("span", HTMLFieldSetElement).onchange = window.onresize = redraw;
window.onhashchange = document.onvisibilitychange = () => watcher.watch();
followTheme(redraw);
watcher.watch();
