/** Client of the unsmear service, for browsers and Node. */

import { Connection, utf8 } from "./connection.js";
import { ServiceError } from "./errors.js";
import { stream } from "./stream.js";

export { modeOf, settingsOf } from "./state.js";
export { ServiceError };

/** @import { Chunk } from "./frames.js" */
/** @import { Convergence, LinkSettings, NewSession, SessionInfo, SessionPatch, WatchMessage } from "./wire.d.ts" */

/** A viewer hears from the server every second, so after this long the connection is dead. */
const SILENCE_MS = 4000;
const GATEWAY_FAULTS = [502, 503, 504];

export class Client {
  /**
   * @param {string | URL} [url]
   * @param {{ token?: string | null }} [options]
   */
  constructor(url = "http://127.0.0.1:8000", { token = null } = {}) {
    this.url = String(url).replace(/\/*$/, "/");
    this.token = token;
  }

  /** @param {NewSession} [settings] */
  async create(settings = {}) {
    return new Session(this, await this.json("POST", "v1/sessions", settings));
  }

  /** @param {string} id */
  async session(id) {
    return new Session(this, await this.json("GET", `v1/sessions/${encodeURIComponent(id)}`));
  }

  async sessions() {
    /** @type {SessionInfo[]} */
    const all = await this.json("GET", "v1/sessions");
    return all.map((info) => new Session(this, info));
  }

  /** The simulated link that all visitors share. */
  async demo() {
    return new Session(this, await this.json("POST", "v1/demo"));
  }

  /**
   * @param {Partial<LinkSettings>} link
   * @returns {Promise<number | null>} the BER of a detector that is told the link's channel, if it is known
   */
  async optimum(link) {
    return (await this.json("POST", "v1/optimum", link)).ber;
  }

  /**
   * Any route that takes and gives JSON.
   * @param {string} method
   * @param {string} path
   * @param {unknown} [body]
   */
  async json(method, path, body) {
    return (await this.request(method, path, JSON.stringify(body), "application/json")).json();
  }

  /**
   * @param {string} method
   * @param {string} path
   * @param {BodyInit} [body]
   */
  async request(method, path, body, type = "application/octet-stream") {
    const headers = { "Content-Type": type, ...(this.token && { Authorization: `Bearer ${utf8(this.token)}` }) };
    const response = await fetch(this.url + path, { method, headers, body }).catch(() => {
      throw new ServiceError(`cannot reach the server at ${this.url}`, 0);
    });
    if (response.ok) return response;
    const problem = await response.json().catch(() => ({})); // a proxy's refusal is no JSON
    if (!problem.detail && GATEWAY_FAULTS.includes(response.status)) {
      throw new ServiceError(`cannot reach the server at ${this.url}: its proxy answered ${response.status}`, 0);
    }
    throw new ServiceError(problem.detail ?? `the server answered ${response.status}`, response.status, problem.field);
  }
}

export class Session {
  #client;
  #path;

  /**
   * @param {Client} client
   * @param {SessionInfo} info
   */
  constructor(client, info) {
    this.#client = client;
    this.#path = `v1/sessions/${encodeURIComponent(info.id)}`;
    this.id = info.id;
    /** The session as the server last described it. */
    this.info = info;
  }

  async refresh() {
    return (this.info = /** @type {SessionInfo} */ (await this.#client.json("GET", this.#path)));
  }

  /** @param {SessionPatch} changes */
  async update(changes) {
    return (this.info = /** @type {SessionInfo} */ (await this.#client.json("PATCH", this.#path, changes)));
  }

  async reset() {
    return (this.info = /** @type {SessionInfo} */ (await this.#client.json("POST", `${this.#path}/reset`)));
  }

  async delete() {
    await this.#client.request("DELETE", this.#path);
  }

  async state() {
    return (await this.#client.request("GET", `${this.#path}/state`)).arrayBuffer();
  }

  /** @param {BufferSource | Blob} state */
  async loadState(state) {
    const response = await this.#client.request("PUT", `${this.#path}/state`, state);
    return (this.info = /** @type {SessionInfo} */ (await response.json()));
  }

  /** @returns {Promise<number | null>} the BER of a detector that is told the link's channel, if it is known */
  async optimum() {
    return (await this.#client.json("GET", `${this.#path}/optimum`)).ber;
  }

  /** @returns {Promise<number | null>} the symbol at which the running MSE first reached 0.1, if it is known */
  async convergence() {
    return (await this.convergenceSearch()).symbols;
  }

  /** @returns {Promise<Convergence>} that symbol, with how far the server has looked and whether it will look on */
  convergenceSearch() {
    return this.#client.json("GET", `${this.#path}/convergence`);
  }

  /**
   * A viewer's messages, until the signal aborts. When the connection is lost it says so, and connects again.
   * @param {{ signal?: AbortSignal }} [options]
   */
  async *watch({ signal } = {}) {
    /** @type {Connection<WatchMessage>} */
    const connection = this.#connect(() => "watch", SILENCE_MS);
    for await (const message of connection.messages(signal)) {
      if (message.type === "session") this.info = message.session;
      yield message;
    }
  }

  /**
   * Every decision exactly once, also across a restart of the server: those of these chunks, flushed at the end,
   * or with no chunks those of the session's link.
   * @param {Iterable<Chunk> | AsyncIterable<Chunk>} [chunks]
   */
  stream(chunks) {
    return stream((query) => this.#connect(() => `stream?${query()}`), chunks);
  }

  /**
   * @template Message
   * @param {() => string} socket
   * @param {number} [silence]
   * @returns {Connection<Message>}
   */
  #connect(socket, silence) {
    const url = () => `${this.#client.url.replace(/^http/, "ws")}${this.#path}/${socket()}`;
    return new Connection(url, this.#client.token, () => this.refresh(), silence);
  }
}
