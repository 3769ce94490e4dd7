/** The server's token: from the link that the server prints or from the user, kept for as long as the tab is open. */

import { find, write } from "./page.js";

const KEY = "unsmear-token";

/** The token in hand. One in the address is taken out of it, so that it is neither bookmarked nor passed on. */
export function currentToken() {
  const address = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")); // or it would be a space
  const token = address.get("token");
  if (token !== null) {
    sessionStorage.setItem(KEY, token);
    address.delete("token");
    history.replaceState(null, "", `#${address}`);
  }
  return sessionStorage.getItem(KEY);
}

/** @param {() => void} given */
export function askForToken(given) {
  const [dialog, input] = [find("sign-in", HTMLDialogElement), find("token", HTMLInputElement)];
  if (dialog.open) return;
  write("token-problem", sessionStorage.getItem(KEY) ? "The server refused that token." : "");
  input.value = "";
  dialog.onclose = () => {
    if (input.value) sessionStorage.setItem(KEY, input.value.trim());
    given();
  };
  dialog.showModal();
}
