/**
 * Numbers and lists of them as people type or paste them: from Python, NumPy, MATLAB, JSON or a spreadsheet.
 * A list is flat and has one kind of separator. Text that could mean two things is refused.
 */

import { plural } from "./format.js";

/** @import { Numbers } from "./client/wire.d.ts" */

const UNSIGNED = String.raw`(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?`;
const SIGNED = `[+-]?${UNSIGNED}`;
const REAL = new RegExp(`^${SIGNED}$`, "i");
const COMPLEX = new RegExp(`^(?:(${SIGNED})(?=[+-]))?([+-]?)(${UNSIGNED})?[ij]$`, "i");
const SIGNED_IMAGINARY = new RegExp(`^[+-](?:${UNSIGNED})?[ij]$`, "i");
/** The service's own form of a complex number, inside a JSON list. */
const PAIR = new RegExp(String.raw`\[\s*(${SIGNED})\s*,\s*(${SIGNED})\s*\]`, "gi");
const NUMPY_ARRAY = /^(?:np\.|numpy\.)?array\(\s*\[([^[\]]*)\]\s*(?:,\s*dtype=[\w.]+\s*)?\)$/;
const BRACKETED = /^\[(.*)\]$|^\(([^()]*)\)$/s;
/** A line's end that no separator or bracket stands beside. */
const ROW_END = /(?<![,;[(\s])[^\S\n]*\n\s*(?![\])\s])/g;
/** The most numbers that are read back to the user. */
const ECHOED = 8;
const ONE_LIST = "give one flat list, and write a complex number as 0.8+0.5j";

const withPlainMinus = (/** @type {string} */ text) => text.replace(/[−–]/g, "-").trim();

/** Rows stay apart in one line, where a field would run them together. @param {string} text */
export const inOneLine = (text) => text.trim().replace(ROW_END, "; ");

/** @param {string} text */
export function readNumber(text) {
  const plain = withPlainMinus(text);
  if (REAL.test(plain) && Number.isFinite(Number(plain))) return Number(plain);
  throw new SyntaxError(`“${text}” is not a number${plain.includes(",") ? ": write it without a comma" : ""}`);
}

/**
 * @param {string} text
 * @param {string} noun what a refusal calls one of the numbers
 * @param {{ whole?: boolean }} [options] for whole numbers, between which a comma cannot be a decimal one
 * @returns {Numbers}
 */
export function readNumbers(text, noun, { whole = false } = {}) {
  const list = unwrapped(inOneLine(withPlainMinus(text))).replace(/[,;]\s*$/, "");
  if (!list) throw new SyntaxError(`there is no ${noun}`);
  if (/[[\]]|\([^()]*[,;]/.test(list)) throw new SyntaxError(`this has lists within a list: ${ONE_LIST}`);
  if (!whole) refuseDecimalCommas(list);

  const separator = [";", ",", "\t"].find((mark) => list.includes(mark));
  const words = separator ? list.split(separator) : list.replace(/\s+([+-])\s+/g, "$1").split(/\s+/);
  return words.map((written, index) => {
    const place = `${noun} ${index + 1}, “${written.trim()}”,`;
    const word = written
      .trim()
      .replace(/^\((.*)\)$/, "$1")
      .replace(/\s*([+-])\s*/g, "$1");
    if (!word) throw new SyntaxError(`${noun} ${index + 1} is empty`);
    if (/[\s,]/.test(word)) throw new SyntaxError(`${place} has several columns: ${ONE_LIST}`);
    if (!separator && index > 0 && SIGNED_IMAGINARY.test(word))
      throw new SyntaxError(`${place} could be part of the one before: separate them by commas`);
    const number = readWord(word);
    if (number === null) throw new SyntaxError(`${place} is not a number`);
    return number;
  });
}

/** What is inside the brackets round a list. @param {string} text */
function unwrapped(text) {
  const [, inArray] = NUMPY_ARRAY.exec(text) ?? [];
  const [, inSquare, inRound] = BRACKETED.exec(text) ?? [];
  const fromJson = inSquare?.replace(PAIR, (_, re, im) => numberText([Number(re), Number(im)]));
  return (inArray ?? fromJson ?? inRound ?? text).trim();
}

/** @param {string} list */
function refuseDecimalCommas(list) {
  for (const run of list.split(/[\s;]+/)) {
    const [written, before, after] = (!run.includes(".") && /([+-]?\d+|^[+-]?),(\d+)/.exec(run)) || [];
    if (written)
      throw new SyntaxError(
        `“${written}” could have a decimal comma: write “${before}.${after}”, or put a space after it`,
      );
  }
}

/**
 * @param {string} word
 * @returns {Numbers[number] | null}
 */
function readWord(word) {
  const complex = COMPLEX.exec(word);
  if (!complex) return REAL.test(word) && Number.isFinite(Number(word)) ? Number(word) : null;
  const [, re = "0", sign, im = "1"] = complex;
  return Number(im) ? [Number(re), Number(sign + im)] : Number(re);
}

/** @param {Numbers[number]} number */
const numberText = (number) =>
  Array.isArray(number) ? `${number[0]}${number[1] < 0 ? "" : "+"}${number[1]}j` : String(number);

/** Text that `readNumbers` reads back. @param {Numbers} numbers */
export const numbersText = (numbers) => numbers.map(numberText).join(", ");

/**
 * What has been understood, for the user to check.
 * @param {Numbers} numbers
 * @param {string} noun
 */
export const echo = (numbers, noun) =>
  `${plural(numbers.length, noun)}: ${numbersText(numbers.slice(0, ECHOED))}${numbers.length > ECHOED ? ", …" : ""}`;

/** Have a field keep the rows of what is pasted into it. @param {HTMLInputElement} input */
export function keepPastedRows(input) {
  input.onpaste = (event) => {
    const text = event.clipboardData?.getData("text") ?? "";
    if (!text.includes("\n")) return;
    event.preventDefault();
    input.setRangeText(
      inOneLine(text).replace(/\s*\n\s*/g, " "),
      input.selectionStart ?? 0,
      input.selectionEnd ?? 0,
      "end",
    );
    input.dispatchEvent(new Event("input", { bubbles: true }));
  };
}
