/** A session's equalizer to a file, and back. */

import { modeOf, settingsOf } from "../client/unsmear.js";
import { nameOf, streamWarning } from "../format.js";
import { announce, ask } from "../notices.js";
import { element } from "../page.js";

/** @import { Session } from "../client/unsmear.js" */

/** @param {Session} session */
export async function download(session) {
  const href = URL.createObjectURL(new Blob([await session.state()]));
  element("a", { href, download: `${nameOf(session.info)}.unsmear` }).click();
  URL.revokeObjectURL(href);
}

/**
 * @param {Session} session
 * @param {File} file
 */
export async function upload(session, file) {
  const saved = await settingsOf(file);
  if (!saved) throw new Error(`“${file.name}” is not a saved equalizer`);
  const before = await session.refresh();
  const [name, mode] = [nameOf(before), (await modeOf(file)) ?? "as in the file"];
  const details = differences({ mode: before.mode, ...before.equalizer }, { mode, ...saved });
  const changes = details.length ? "These settings change:" : "Its settings stay the same.";
  const loss = `What it has learnt is lost.${streamWarning([session])} ${changes}`;
  const question = `Replace the equalizer of “${name}” with “${file.name}”?`;
  if (!(await ask({ question, loss, details, verb: "Replace" }))) return;
  await session.loadState(file);
  announce(`Loaded “${file.name}” into “${name}”.`);
}

/**
 * @param {Record<string, unknown>} before
 * @param {Record<string, unknown>} after
 */
function differences(before, after) {
  /** @param {unknown} value */
  const brief = (value) => (Array.isArray(value) ? `${value.length} values` : String(value ?? "not set"));
  return Object.keys(before)
    .filter((key) => JSON.stringify(before[key]) !== JSON.stringify(after[key] ?? null))
    .map((key) => `${key}: ${brief(before[key])} → ${brief(after[key])}`);
}
