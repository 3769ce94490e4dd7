/** What a saved equalizer says of itself. It begins: 8 bytes of magic, u32 version, u32 header length, JSON header. */

/** @import { EqualizerSettings, SessionInfo } from "./wire.d.ts" */

const MAGIC = "UNSMEAR\0";
const [LENGTH_AT, HEADER_AT] = [12, 16];

/**
 * The settings in a saved equalizer, without those that are null; or null if it is none.
 * @param {BufferSource | Blob} state
 * @returns {Promise<Partial<EqualizerSettings> | null>}
 */
export async function settingsOf(state) {
  return (await headerOf(state))?.settings ?? null;
}

/**
 * The mode setting of a saved equalizer; or null if it is none, or is of the first format.
 * @param {BufferSource | Blob} state
 * @returns {Promise<SessionInfo["mode"] | null>}
 */
export async function modeOf(state) {
  return (await headerOf(state))?.model?.modes?.setting ?? null;
}

/** @param {BufferSource | Blob} state */
async function headerOf(state) {
  const bytes = new Blob([state]);
  if (bytes.size < HEADER_AT || (await bytes.slice(0, MAGIC.length).text()) !== MAGIC) return null;
  const length = new DataView(await bytes.slice(LENGTH_AT, HEADER_AT).arrayBuffer()).getUint32(0, true);
  return new Response(bytes.slice(HEADER_AT, HEADER_AT + length)).json().catch(() => null);
}
