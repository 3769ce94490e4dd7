/** Form fields made from the service's own schema of a settings model, so that no setting is listed twice. */

import { echo, keepPastedRows, readNumber, readNumbers } from "../numbers.js";
import { element, write } from "../page.js";

/**
 * @typedef {object} Schema
 * @property {string} [type]
 * @property {string} [description]
 * @property {unknown} [default]
 * @property {string} [const]
 * @property {string[]} [enum]
 * @property {Schema} [items]
 * @property {Schema[]} [anyOf]
 * @property {Record<string, Schema>} [properties]
 */

/** The named values of a setting. @param {Schema} schema */
export const choices = (schema) => (schema.anyOf ?? [schema]).flatMap((kind) => kind.enum ?? kind.const ?? []);

/**
 * @param {Schema} schema
 * @param {string[]} types
 */
const kindOf = (schema, ...types) => (schema.anyOf ?? [schema]).find((kind) => types.includes(kind.type ?? ""));

/** A word, as against a number such as 1e-3j. */
const NAME = /^[\w/-]*[a-z]{2}[\w/-]*$/i;

let lists = 0;

export class Fields {
  /** @type {Map<string, HTMLInputElement | HTMLSelectElement>} */
  #inputs = new Map();
  #settings;

  /**
   * @param {Record<string, Schema>} settings
   * @param {string[]} main those that show at once; the others are folded away
   */
  constructor(settings, main) {
    this.#settings = settings;
    const grid = (/** @type {string[]} */ keys) =>
      element("div", { className: "fields" }, ...keys.map((key) => this.#field(key, settings[key])));
    const others = Object.keys(settings).filter((key) => !main.includes(key));
    this.nodes = [
      grid(main.filter((key) => key in settings)),
      ...(others.length ? [element("details", {}, element("summary", {}, "More settings"), grid(others))] : []),
    ];
  }

  /**
   * The settings that the user has given. For one that cannot be read it throws, with its key as the `field`.
   * @returns {Record<string, unknown>}
   */
  read() {
    const given = [...this.#inputs].filter(([, input]) => input.value.trim());
    return Object.fromEntries(
      given.map(([key, input]) => {
        try {
          return [key, valueOf(input.value.trim(), this.#settings[key])];
        } catch (error) {
          throw Object.assign(/** @type {Error} */ (error), { field: key });
        }
      }),
    );
  }

  /**
   * Mark and unfold a field.
   * @param {string} key
   * @returns {boolean} whether it is one of these
   */
  blame(key) {
    const input = this.#inputs.get(key);
    if (!input) return false;
    input.ariaInvalid = "true";
    input.closest("details")?.setAttribute("open", "");
    input.focus();
    return true;
  }

  /**
   * @param {string} key
   * @param {Schema} schema
   */
  #field(key, schema) {
    const fallback = String(schema.default ?? "default");
    const names = kindOf(schema, "boolean") ? ["false", "true"] : choices(schema);
    const options = names.filter((name) => name !== fallback).map((name) => new Option(name));
    const listed = names.length > 0 && !kindOf(schema, "array");
    const input = Object.assign(document.createElement(listed ? "select" : "input"), { name: key });
    if (listed) input.append(new Option(fallback, ""), ...options);
    else Object.assign(input, { placeholder: fallback, spellcheck: false, autocapitalize: "off" });
    const label = element("label", { title: schema.description ?? "" }, key, input);
    if (names.length && !listed) {
      input.setAttribute("list", label.appendChild(element("datalist", { id: `names-${lists++}` }, ...options)).id);
    }
    this.#inputs.set(key, input);
    const isList = input instanceof HTMLInputElement && kindOf(schema, "array");
    return element("div", {}, label, isList ? readingOf(input, schema) : "");
  }
}

/**
 * A note that says how a list is understood, while it is typed.
 * @param {HTMLInputElement} input
 * @param {Schema} schema
 */
function readingOf(input, schema) {
  const note = element("p", { className: "hint", id: `reading-${lists++}` });
  input.setAttribute("aria-describedby", note.id);
  keepPastedRows(input);
  input.oninput = () => {
    try {
      const value = input.value.trim() && valueOf(input.value.trim(), schema);
      write(note, Array.isArray(value) ? echo(value, "value") : "");
    } catch (error) {
      write(note, /** @type {Error} */ (error).message, "bad");
    }
  };
  return note;
}

/**
 * @param {string} text
 * @param {Schema} schema
 */
function valueOf(text, schema) {
  const [names, list] = [choices(schema), kindOf(schema, "array")];
  const name = names.find((name) => name === text.toLowerCase());
  if (name) return name;
  if (kindOf(schema, "boolean")) return text === "true";
  if (kindOf(schema, "number", "integer")) return readNumber(text);
  if (!list || (names.length && NAME.test(text))) return text; // the server knows other spellings
  return readNumbers(text, "value", { whole: list.items?.type === "integer" });
}
