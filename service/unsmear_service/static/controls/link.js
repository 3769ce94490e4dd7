/** The controls of a simulated link. */

import { decibels, dopplerSpread, short } from "../format.js";
import { find } from "../page.js";
import { Choice } from "./choice.js";
import { Slider } from "./slider.js";
import { TapsField } from "./taps.js";

/** @import { LinkSettings } from "../client/wire.d.ts" */
/** @import { Scale } from "./slider.js" */

/** @typedef {(changes: Partial<LinkSettings>, span?: string) => Promise<boolean>} Change */

const RATES = [100, 500, 2000, 20_000, 200_000, 2_000_000];
const UNLIMITED = "unlimited";
/** The fading slider stands for a power of ten, and for none at all below this one. */
const SLOWEST_FADING = -6;

/** @type {Scale} */
const SNR = { id: "snr_db", value: Number, position: Number, text: decibels };
/** @type {Scale} */
const FADING = {
  id: "fading",
  value: (position) => (position < SLOWEST_FADING ? null : Number((10 ** position).toPrecision(2))),
  position: (spread) => (spread === null ? SLOWEST_FADING - 1 : Math.max(Math.log10(spread), SLOWEST_FADING)),
  text: dopplerSpread,
};

export class LinkControls {
  #rate = find("rate", HTMLSelectElement);
  #snr;
  #fading;
  #channel;
  #distortion;
  #taps;

  /** @param {Change} change */
  constructor(change) {
    this.#snr = new Slider(SNR, (snr_db) => change({ snr_db: Number(snr_db) }, "change"));
    this.#fading = new Slider(FADING, (fading) => change({ fading }, "change"));
    this.#taps = new TapsField((channel) => change({ channel }, "change"));
    this.#channel = new Choice("channel", (channel) => {
      this.#taps.discard();
      change({ channel }, "change");
    });
    this.#distortion = new Choice("distortion", (name) =>
      change({ distortion: /** @type {LinkSettings["distortion"]} */ (name) }, "change"),
    );
    this.#rate.onchange = () => change({ symbol_rate: Number(this.#rate.value) || null });
  }

  /**
   * @param {string[]} channels
   * @param {string[]} distortions
   */
  offer(channels, distortions) {
    const labels = (/** @type {string[]} */ names) => Object.fromEntries(names.map((name) => [name, name]));
    this.#channel.offer(labels(channels));
    this.#distortion.offer(labels(distortions));
  }

  /**
   * @param {string} session its id
   * @param {LinkSettings} link
   * @param {boolean} complex whether its samples are
   */
  show(session, link, complex) {
    this.#snr.show(link.snr_db);
    const cannotFollow = link.outputs > 1 && link.fading === null;
    this.#fading.show(link.fading, !complex ? "complex only" : cannotFollow ? "1 output only" : "");
    this.#distortion.show(link.distortion, complex ? {} : { amplifier: "For complex samples only" });
    this.#channel.show(link.channel);
    this.#taps.show(session, typeof link.channel === "string" ? [] : link.channel, complex);
    const rates = [...new Set([...RATES, link.symbol_rate ?? RATES[0]])].sort((a, b) => a - b);
    this.#rate.replaceChildren(
      ...rates.map((rate) => new Option(short(rate), String(rate))),
      new Option("as fast as possible", UNLIMITED),
    );
    this.#rate.value = String(link.symbol_rate ?? UNLIMITED);
  }
}
