/** Form fields made from the service's own schema of a settings model, so that no setting is listed twice. */

import { element } from "./page.js";

/**
 * @typedef {object} Schema
 * @property {string} [type]
 * @property {string} [description]
 * @property {unknown} [default]
 * @property {string} [const]
 * @property {string[]} [enum]
 * @property {Schema[]} [anyOf]
 * @property {Record<string, Schema>} [properties]
 */

/** The named values of a setting. @param {Schema} schema */
export const choices = (schema) => (schema.anyOf ?? [schema]).flatMap((kind) => kind.enum ?? kind.const ?? []);

export class Fields {
  /** @type {Map<string, () => unknown>} */
  #readers = new Map();

  /**
   * @param {Record<string, Schema>} settings
   * @param {string[]} main those that show at once; the others are folded away
   */
  constructor(settings, main) {
    const grid = (/** @type {string[]} */ keys) =>
      element("div", { className: "fields" }, ...keys.map((key) => this.#field(key, settings[key])));
    const others = Object.keys(settings).filter((key) => !main.includes(key));
    this.nodes = [
      grid(main),
      ...(others.length ? [element("details", {}, element("summary", {}, "More settings"), grid(others))] : []),
    ];
  }

  /** The settings that the user has given. */
  get values() {
    return Object.fromEntries(
      [...this.#readers].map(([key, read]) => [key, read()]).filter(([, value]) => value !== ""),
    );
  }

  /**
   * @param {string} key
   * @param {Schema} schema
   */
  #field(key, schema) {
    const types = (schema.anyOf ?? [schema]).map((kind) => kind.type);
    const fallback = String(schema.default ?? "default");
    const named = types.includes("boolean") ? ["false", "true"] : types.includes("array") ? [] : choices(schema);
    const numeric = types.includes("number") || types.includes("integer");
    const input = document.createElement(named.length ? "select" : "input");
    input.name = key;
    if (input instanceof HTMLSelectElement) {
      input.append(
        new Option(fallback, ""),
        ...named.filter((name) => name !== fallback).map((name) => new Option(name)),
      );
    } else {
      Object.assign(input, { placeholder: fallback, type: numeric ? "number" : "text", step: "any" });
    }
    const suggestions = element("datalist", { id: `${key}-names` }, ...choices(schema).map((name) => new Option(name)));
    const suggested = !named.length && suggestions.children.length > 0;
    if (suggested) input.setAttribute("list", suggestions.id);
    this.#readers.set(key, () => {
      if (input.value === "") return "";
      return numeric ? Number(input.value) : types.includes("boolean") ? input.value === "true" : input.value;
    });
    return element("label", { title: schema.description ?? "" }, key, input, suggested ? suggestions : "");
  }
}
