/** The controls of the watched sessions. Each acts on all of them, so that a race stays fair. */

import { decibels, nameOf, short } from "./format.js";
import { element, find, write } from "./page.js";

/** @import { Session } from "./client/unsmear.js" */
/** @import { LinkSettings, SessionInfo, SessionPatch } from "./client/wire.d.ts" */
/** @import { Feed } from "./feed.js" */

const RATES = [100, 500, 2000, 20_000, 200_000, 2_000_000];
const [OWN_TAPS, UNLIMITED] = ["taps", "unlimited"];

export class Controls {
  #snr = find("snr", HTMLInputElement);
  #channel = find("channel", HTMLSelectElement);
  #taps = find("taps", HTMLInputElement);
  #rate = find("rate", HTMLSelectElement);
  #pause = find("pause", HTMLButtonElement);
  #modes = [...find("mode", HTMLFieldSetElement).querySelectorAll("input")];
  /** @type {SessionInfo | undefined} */
  #shown;
  #queue = Promise.resolve();
  #waiting = 0;
  #host;

  /**
   * @param {object} host
   * @param {() => Feed[]} host.feeds
   * @param {() => Session} host.chosen
   * @param {(action: () => Promise<unknown>) => Promise<void>} host.attempt runs an action and reports its failure
   */
  constructor(host) {
    this.#host = host;
    this.#pause.onclick = () => this.#update({ running: !this.#shown?.running }, "");
    find("reset", HTMLButtonElement).onclick = () => this.#onAll((feed) => feed.session.reset(), "run");
    for (const radio of this.#modes) {
      radio.onchange = () =>
        this.#update(
          { mode: /** @type {SessionInfo["mode"]} */ (radio.value) },
          radio.value === "auto" ? "recent" : "change",
        );
    }

    this.#snr.oninput = () => write("snr-value", decibels(this.#snr.valueAsNumber));
    this.#snr.onchange = () => this.#update({ link: { snr_db: this.#snr.valueAsNumber } }, "change");
    this.#taps.onchange = () => this.#update({ link: { channel: this.#taps.value } }, "change");
    this.#channel.onchange = () => {
      this.#taps.hidden = this.#channel.value !== OWN_TAPS;
      if (this.#taps.hidden) this.#update({ link: { channel: this.#channel.value } }, "change");
      else this.#taps.focus(); // which also keeps a late answer from hiding the field again
    };
    this.#rate.onchange = () => this.#update({ link: { symbol_rate: Number(this.#rate.value) || null } }, "");

    const file = find("state-file", HTMLInputElement);
    find("download", HTMLButtonElement).onclick = () => host.attempt(() => download(host.chosen()));
    find("upload", HTMLButtonElement).onclick = () => file.click();
    file.onchange = async () => {
      const state = file.files?.[0];
      if (state) await host.attempt(() => host.chosen().loadState(state));
      file.value = "";
    };
  }

  /** @param {string[]} names */
  offerChannels(names) {
    this.#channel.replaceChildren(...names.map((name) => new Option(name)), new Option("own taps…", OWN_TAPS));
  }

  /** Show the settings as the server has them, unless a change is on its way there. @param {SessionInfo} info */
  show(info) {
    if (info === this.#shown || this.#waiting) return;
    this.#shown = info;
    find("controls", HTMLFieldSetElement).disabled = false;
    find("link", HTMLElement).hidden = this.#pause.hidden = !info.link;
    write(this.#pause, info.running ? "Pause" : "Resume");
    for (const radio of this.#modes) radio.checked = radio.value === info.mode;
    if (info.link) this.#showLink(info.link);
  }

  /** @param {LinkSettings} link */
  #showLink({ snr_db, channel, symbol_rate }) {
    this.#snr.valueAsNumber = snr_db;
    write("snr-value", decibels(snr_db));
    if (document.activeElement !== this.#taps) {
      this.#taps.hidden = typeof channel === "string";
      this.#channel.value = typeof channel === "string" ? channel : OWN_TAPS;
      if (typeof channel !== "string") this.#taps.value = channel.map(tapText).join(", ");
    }
    const rates = [...new Set([...RATES, symbol_rate ?? RATES[0]])].sort((a, b) => a - b);
    this.#rate.replaceChildren(
      ...rates.map((rate) => new Option(short(rate), String(rate))),
      new Option("as fast as possible", UNLIMITED),
    );
    this.#rate.value = String(symbol_rate ?? UNLIMITED);
  }

  /**
   * @param {SessionPatch} changes
   * @param {string} span
   */
  #update(changes, span) {
    this.#onAll((feed) => feed.update(changes), span);
  }

  /**
   * Act after any earlier action, so that quick key presses arrive in order.
   * @param {(feed: Feed) => Promise<unknown>} action
   * @param {string} span the span of the curves that shows its effect
   */
  #onAll(action, span) {
    const feeds = this.#host.feeds();
    this.#waiting++;
    this.#queue = this.#queue.then(async () => {
      await this.#host.attempt(async () => {
        await Promise.all(feeds.map(action));
        showSpan(span);
      });
      this.#waiting--;
      this.#shown = undefined; // a refused change leaves its control wrong
      this.show(this.#host.chosen().info);
    });
  }
}

/** @param {string} span */
export function showSpan(span) {
  for (const radio of find("span", HTMLFieldSetElement).querySelectorAll("input"))
    if (radio.value === span) radio.checked = true;
}

/** @param {number | [number, number]} tap */
const tapText = (tap) => (Array.isArray(tap) ? `${tap[0]}${tap[1] < 0 ? "" : "+"}${tap[1]}j` : String(tap));

/** @param {Session} session */
async function download(session) {
  const href = URL.createObjectURL(new Blob([await session.state()]));
  element("a", { href, download: `${nameOf(session.info)}.unsmear` }).click();
  URL.revokeObjectURL(href);
}
