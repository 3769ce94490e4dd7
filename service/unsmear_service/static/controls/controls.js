/** The controls of the watched sessions. They show the server's state, and act on every entrant of a race. */

import { showSpan } from "../display/span.js";
import { MODES, nameOf, quoted, streamWarning } from "../format.js";
import { announce, ask, attempt } from "../notices.js";
import { find, write } from "../page.js";
import { Choice } from "./choice.js";
import { pythonToFeed } from "./feeding.js";
import { LinkControls } from "./link.js";
import { download, upload } from "./state.js";

/** @import { Client, Session } from "../client/unsmear.js" */
/** @import { SessionInfo, SessionPatch } from "../client/wire.d.ts" */
/** @import { Watcher } from "../watcher.js" */

export class Controls {
  link = new LinkControls((link, span) => this.#update({ link }, span));

  #mode = new Choice("mode", (mode) =>
    this.#update({ mode: /** @type {SessionInfo["mode"]} */ (mode) }, mode === "auto" ? "recent" : "change"),
  );
  #pause = find("pause", HTMLButtonElement);
  /** @type {SessionInfo | undefined} */
  #shown;
  /** @type {HTMLElement | undefined} */
  #focused;
  #queue = Promise.resolve();
  #waiting = 0;
  #client;
  #watcher;

  /**
   * @param {Client} client
   * @param {Watcher} watcher
   */
  constructor(client, watcher) {
    this.#client = client;
    this.#watcher = watcher;
    const { training, frozen, decision_directed, blind } = MODES;
    this.#mode.offer({ auto: "Auto", training, frozen, decision_directed, blind });
    this.#pause.onclick = () => this.#update({ running: !this.#shown?.running });
    find("reset", HTMLButtonElement).onclick = () => this.#reset();

    const picker = find("state-file", HTMLInputElement);
    /** @param {(session: Session) => Promise<unknown>} action */
    const onChosen = (action) => attempt(async () => watcher.chosen && action(watcher.chosen.session));
    find("download", HTMLButtonElement).onclick = () => onChosen(download);
    find("upload", HTMLButtonElement).onclick = () => picker.click();
    picker.onchange = () => {
      const file = picker.files?.[0];
      if (file) onChosen((session) => upload(session, file)).then(() => (picker.value = ""));
    };
  }

  /** Show the settings as the server has them, unless a change is on its way there. */
  show() {
    const info = this.#watcher.chosen?.info;
    this.#enable(this.#watcher.live);
    if (!info || info === this.#shown || this.#waiting) return;
    this.#shown = info;
    find("link", HTMLElement).hidden = this.#pause.hidden = !info.link;
    find("pushing", HTMLElement).hidden = Boolean(info.link);
    write(this.#pause, info.running ? "Pause" : "Resume");
    this.#mode.show(info.mode);
    if (info.link) this.link.show(info.id, info.link, Boolean(info.equalizer.complex_samples));
    write("session-id", info.id);
    write("python", pythonToFeed(this.#client, info));
  }

  /** A control loses the focus when it is turned off, so it gets it back. @param {boolean} live */
  #enable(live) {
    const [all, active] = [find("controls", HTMLFieldSetElement), document.activeElement];
    if (all.disabled === !live) return;
    all.disabled = !live;
    if (!live) this.#focused = active instanceof HTMLElement && all.contains(active) ? active : undefined;
    else if (active === document.body) this.#focused?.focus({ preventScroll: true });
  }

  async #reset() {
    const sessions = this.#sessions;
    const names = quoted(sessions.map(({ info }) => nameOf(info)));
    const loss = `Weights, counts and curves are lost.${streamWarning(sessions)}`;
    if (!(await ask({ question: `Reset ${names}?`, loss, verb: "Reset" }))) return;
    await this.#inTurn(async () => {
      await onEach(sessions, (session) => session.reset());
      showSpan("run");
      announce(`Reset ${names}.`);
    });
  }

  get #sessions() {
    return this.#watcher.feeds.map((feed) => feed.session);
  }

  /**
   * @param {SessionPatch} changes
   * @param {string} [span] the span of the curves that shows their effect
   * @returns {Promise<boolean>} whether they were made
   */
  async #update(changes, span) {
    const sessions = this.#sessions.filter(({ info }) => info.link || !changes.link);
    let made = false;
    await this.#inTurn(async () => {
      await onEach(sessions, (session) => session.update(changes));
      if (span) showSpan(span);
      made = true;
    });
    return made;
  }

  /** Act after any earlier action, so that quick key presses arrive in order. @param {() => Promise<void>} action */
  #inTurn(action) {
    this.#waiting++;
    return (this.#queue = this.#queue.then(async () => {
      await attempt(action);
      this.#waiting--;
      this.#shown = undefined; // a refused change leaves its control wrong
      this.show();
    }));
  }
}

/**
 * In a race, a refusal says whose it is.
 * @param {Session[]} sessions
 * @param {(session: Session) => Promise<unknown>} action
 */
function onEach(sessions, action) {
  const acting = sessions.map((session) =>
    action(session).catch((error) => {
      if (sessions.length > 1 && error.status) error.message = `“${nameOf(session.info)}”: ${error.message}`;
      throw error;
    }),
  );
  return Promise.all(acting);
}
