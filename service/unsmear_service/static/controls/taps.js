/** The field for a channel's own taps. It holds those in force, or else a draft that is marked as one. */

import { echo, keepPastedRows, numbersText, readNumbers } from "../numbers.js";
import { find, write } from "../page.js";

/** @import { Numbers } from "../client/wire.d.ts" */

const EXAMPLES = { real: "0.3, 0.9, 0.2", complex: "0.3, 0.9, 0.2-0.1j" };

export class TapsField {
  #input = find("taps", HTMLInputElement);
  #session = "";
  #inForce = "";
  #complex = false;
  #drafting = false;

  /** @param {(taps: Numbers) => Promise<boolean>} apply */
  constructor(apply) {
    keepPastedRows(this.#input);
    this.#input.oninput = () => this.#withTaps((taps) => this.#draft(`press Enter for ${echo(taps, "tap")}`));
    this.#input.onkeydown = ({ key }) => key !== "Escape" || this.discard();
    find("taps-form", HTMLFormElement).onsubmit = (event) => {
      event.preventDefault();
      const typed = this.#input.value;
      this.#withTaps(async (taps) => {
        if (!(await apply(taps))) this.#draft("refused", "bad");
        else if (this.#input.value === typed) this.discard();
      });
    };
  }

  /**
   * @param {string} session its id
   * @param {Numbers} taps none for a named channel
   * @param {boolean} complex whether the link's samples are
   */
  show(session, taps, complex) {
    const keepsDraft = this.#drafting && session === this.#session;
    [this.#session, this.#inForce, this.#complex] = [session, numbersText(taps), complex];
    this.#input.placeholder = `such as ${complex ? EXAMPLES.complex : EXAMPLES.real}`;
    if (!keepsDraft) this.discard();
  }

  /** Go back to the taps in force. */
  discard() {
    this.#drafting = false;
    this.#input.value = this.#inForce;
    write("taps-note", "");
  }

  /** Use the typed taps, or say why they cannot be read. @param {(taps: Numbers) => unknown} use */
  #withTaps(use) {
    try {
      use(this.#read());
    } catch (error) {
      if (!(error instanceof SyntaxError)) throw error;
      this.#draft(error.message, "bad");
    }
  }

  #read() {
    const taps = readNumbers(this.#input.value, "tap");
    const complex = taps.findIndex(Array.isArray);
    if (complex < 0 || this.#complex) return taps;
    throw new SyntaxError(`tap ${complex + 1} is complex, and this link is real. Make a session with complex_samples`);
  }

  /**
   * @param {string} why
   * @param {"warn" | "bad"} [tone]
   */
  #draft(why, tone = "warn") {
    this.#drafting = this.#input.value !== this.#inForce;
    write("taps-note", this.#drafting ? `Not applied: ${why}` : "", tone);
  }
}
