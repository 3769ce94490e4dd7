/** The dashboard: watches the sessions that the address names, or else the demo. */

import { Client, ServiceError } from "./client/unsmear.js";
import { Controls, showSpan } from "./controls.js";
import { askForSessions, paperRace } from "./create.js";
import { Display } from "./display.js";
import { Feed } from "./feed.js";
import { choices } from "./fields.js";
import { find, write } from "./page.js";
import { addressOf, idsInAddress, listSessions } from "./sessions.js";
import { followTheme, TRACES } from "./theme.js";
import { askForToken, currentToken } from "./token.js";

/** @import { Session } from "./client/unsmear.js" */
/** @import { Schema } from "./fields.js" */

const DEMO = "demo";
const LIST_EVERY_MS = 4000;
const RETRY_MS = 1000;
/** A session that takes longer than this to open is being compiled. */
const SLOW_MS = 1500;
const FRAME_MS = 45;

const client = new Client(new URL(".", location.href));
const display = new Display();
const controls = new Controls({
  feeds: () => feeds,
  chosen: () => chosen.session,
  attempt,
});

/** @type {Record<string, Schema> | undefined} */
let schemas;
/** @type {Feed[]} */
let feeds = [];
/** @type {Feed} the feed that the readouts and scopes show */
let chosen;
let watching = new AbortController();
let drawing = false;

/** Watch what the address names, in place of what was watched. A hidden tab watches nothing, so the demo can pause. */
async function watch() {
  watching.abort();
  const { signal } = (watching = new AbortController());
  if (document.hidden) return;
  client.token = currentToken();
  const named = idsInAddress().slice(0, TRACES);
  const slow = setTimeout(() => write("connection", "Compiling the equalizer…", "warn"), SLOW_MS);
  try {
    schemas ??= await readSchemas();
    const sessions = await Promise.all(
      (named.length ? named : [DEMO]).map((id) => (id === DEMO ? client.demo() : client.session(id))),
    );
    clearTimeout(slow);
    if (signal.aborted) return;
    if (String(sessions.map(({ id }) => id)) !== String(feeds.map(({ session }) => session.id))) showSpan("run");
    feeds = sessions.map((session) => new Feed(session, redraw));
    display.lineUp(feeds, choose);
    choose(feeds[0]);
    list();
    await Promise.all(feeds.map((feed) => feed.follow(signal)));
  } catch (error) {
    clearTimeout(slow);
    if (!signal.aborted) recover(error, named, signal);
  }
}

/**
 * @param {unknown} error why watching has ended
 * @param {string[]} named
 * @param {AbortSignal} signal
 */
function recover(error, named, signal) {
  if (!(error instanceof ServiceError)) throw error;
  if (error.status === 404) {
    if (named.some((id) => id !== DEMO)) report(`${error.message}. This is the demo instead.`);
    history.replaceState(null, "", "#");
    return watch();
  }
  for (const feed of feeds) feed.connection = "lost";
  write("connection", error.status === 401 ? "Needs a token" : "Reconnecting", "bad");
  if (error.status === 401) return askForToken(watch);
  if (error.status) report(error.message);
  setTimeout(() => signal.aborted || watch(), RETRY_MS);
}

async function readSchemas() {
  const { schemas } = (await client.json("GET", "openapi.json")).components;
  for (const name of ["EqualizerSettings", "LinkSettings"]) schemas[name] ??= schemas[`${name}-Input`];
  controls.offerChannels(choices(schemas.LinkSettings.properties.channel));
  return schemas;
}

/** @param {Feed} feed */
function choose(feed) {
  chosen = feed;
  redraw();
}

/** Draw soon, and once for however many messages come meanwhile. */
function redraw() {
  if (drawing) return;
  drawing = true;
  setTimeout(() => {
    drawing = false;
    if (!chosen) return;
    const states = feeds.map((feed) => feed.connection);
    if (states.includes("lost")) write("connection", "Reconnecting", "bad");
    else if (!states.includes("connecting")) write("connection", "Live", "good");
    display.draw(feeds, chosen);
    controls.show(chosen.session.info);
  }, FRAME_MS);
}

async function list() {
  if (document.hidden || chosen?.connection === "lost" || !feeds.length) return;
  const sessions = await client.sessions().catch(() => null); // the sockets report what is wrong
  const watched = feeds.map((feed) => feed.session.id);
  if (sessions) listSessions(sessions, watched, (session) => attempt(() => remove(session)));
}

/** @param {Session} session */
async function remove(session) {
  const others = idsInAddress().filter((id) => id !== session.id);
  const watched = feeds.some((feed) => feed.session.id === session.id);
  if (watched) watching.abort();
  await session.delete().finally(() => (watched ? go(others) : list()));
}

/** @param {string[]} ids */
function go(ids) {
  history.pushState(null, "", addressOf(ids));
  watch();
}

/** Show new sessions, and start their links together. @param {Session[]} sessions */
async function start(sessions) {
  go(sessions.map(({ id }) => id));
  await Promise.all(sessions.map((session) => session.info.link && session.update({ running: true })));
}

/** Do what the user asked for, and say why if it fails. @param {() => Promise<unknown>} action */
async function attempt(action) {
  report("");
  await action().catch((error) => report(error.message));
}

/** @param {string} problem */
function report(problem) {
  write("problem-text", problem.charAt(0).toUpperCase() + problem.slice(1));
  find("problem", HTMLElement).hidden = !problem;
}

const race = find("paper-race", HTMLButtonElement);
race.onclick = async () => {
  const label = race.textContent;
  Object.assign(race, { disabled: true, textContent: "Compiling…" });
  await attempt(async () => start(await paperRace(client)));
  Object.assign(race, { disabled: false, textContent: label });
};
find("new", HTMLButtonElement).onclick = () =>
  schemas && askForSessions(client, schemas, (sessions) => attempt(() => start(sessions)));
find("dismiss", HTMLButtonElement).onclick = () => report("");
find("span", HTMLFieldSetElement).onchange = window.onresize = redraw;
window.onhashchange = document.onvisibilitychange = watch;
setInterval(list, LIST_EVERY_MS);
followTheme(redraw);
watch();
