/**
 * A row of keys, of which the one in force is lit. Radio buttons would apply every choice that the arrow keys pass;
 * here arrows only move, and Enter, Space or a click chooses.
 */

import { element, find } from "../page.js";

/** @type {Record<string, number>} */
const ARROWS = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 };

export class Choice {
  #box;
  #choose;
  /** @type {HTMLButtonElement[]} */
  #keys = [];

  /**
   * @param {string} id
   * @param {(value: string) => void} choose
   */
  constructor(id, choose) {
    this.#box = find(id, HTMLElement);
    this.#choose = choose;
    this.#box.onkeydown = (event) => {
      if (!(event.key in ARROWS) || event.altKey || event.metaKey) return;
      event.preventDefault();
      const at = this.#keys.findIndex((key) => key === event.target);
      this.#keys.at((at + ARROWS[event.key]) % this.#keys.length)?.focus();
    };
  }

  /** @param {Record<string, string>} labels by value */
  offer(labels) {
    this.#keys = Object.entries(labels).map(([value, label]) =>
      element("button", { value, onclick: () => this.#choose(value) }, label),
    );
    this.#box.replaceChildren(...this.#keys);
  }

  /**
   * @param {unknown} value the one in force, which may be none of those offered
   * @param {Record<string, string>} [obstacles] by value, why it cannot be chosen now
   */
  show(value, obstacles = {}) {
    const lit = this.#keys.find((key) => key.value === value);
    for (const key of this.#keys) {
      key.ariaPressed = String(key === lit);
      key.title = obstacles[key.value] ?? "";
      key.ariaDisabled = key.title ? "true" : null;
      key.tabIndex = key === (lit ?? this.#keys[0]) ? 0 : -1;
    }
  }
}
