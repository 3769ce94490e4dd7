/** Light and dark: the system's choice until the user makes one. */

import { element, find } from "./page.js";

export const TRACES = 6;

const system = matchMedia("(prefers-color-scheme: dark)");
/** @type {Map<string, string>} */
const resolved = new Map();

/**
 * A colour of the style sheet, in a form that a canvas takes.
 * @param {string} name
 */
export function colour(name) {
  if (!resolved.has(name)) {
    const probe = document.body.appendChild(element("i"));
    probe.style.color = `var(--${name})`;
    resolved.set(name, getComputedStyle(probe).color);
    probe.remove();
  }
  return /** @type {string} */ (resolved.get(name));
}

/** @param {() => void} redraw */
export function followTheme(redraw) {
  const apply = () => {
    document.documentElement.style.colorScheme = localStorage.getItem("theme") ?? "";
    resolved.clear();
    redraw();
  };
  system.onchange = apply;
  find("theme", HTMLButtonElement).onclick = () => {
    const dark = (localStorage.getItem("theme") ?? (system.matches ? "dark" : "light")) === "dark";
    localStorage.setItem("theme", dark ? "light" : "dark");
    apply();
  };
  apply();
}
