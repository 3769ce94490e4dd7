/** A slider for one setting. A gesture makes one change, and while it lasts the slider is the user's alone. */

import { find, write } from "../page.js";

/**
 * @typedef {object} Scale how the slider with this id stands for the setting of the same name
 * @property {string} id
 * @property {(position: number) => number | null} value
 * @property {(value: any) => number} position
 * @property {(value: any) => string} text
 */

/** A key that is pressed again within this time goes on with the gesture. */
const PAUSE_MS = 600;

export class Slider {
  #scale;
  #input;
  #apply;
  /** @type {number | null} */
  #inForce = null;
  #held = false;
  #moved = false;
  #pause = 0;

  /**
   * @param {Scale} scale
   * @param {(value: number | null) => void} apply
   */
  constructor(scale, apply) {
    const input = (this.#input = find(scale.id, HTMLInputElement));
    this.#scale = scale;
    this.#apply = apply;
    input.onpointerdown = () => (this.#held = true);
    input.onpointerup = input.onpointercancel = input.onblur = () => this.#end();
    input.onchange = () => this.#held && this.#end(); // a drag may end outside the slider
    input.oninput = () => {
      this.#moved = true;
      this.#describe(scale.text(scale.value(input.valueAsNumber)));
      clearTimeout(this.#pause);
      this.#pause = setTimeout(() => this.#held || this.#end(), PAUSE_MS);
    };
  }

  /**
   * @param {number | null} value the one in force
   * @param {string} [obstacle] why it cannot be changed
   */
  show(value, obstacle = "") {
    this.#inForce = value;
    this.#input.disabled = Boolean(obstacle);
    if (this.#held || this.#moved) return;
    this.#input.valueAsNumber = this.#scale.position(value);
    this.#describe(obstacle || this.#scale.text(value));
  }

  #end() {
    const [held, moved] = [this.#held, this.#moved];
    this.#held = this.#moved = false;
    clearTimeout(this.#pause);
    if (moved) this.#apply(this.#scale.value(this.#input.valueAsNumber));
    else if (held) this.show(this.#inForce);
  }

  /** @param {string} text */
  #describe(text) {
    write(`${this.#scale.id}-value`, text);
    this.#input.ariaValueText = text;
  }
}
