// Copying. It is always plain text, or the page's colours would go with it.

import {sleep} from "./client.js";
import {state, update} from "./state.js";

const LABELS = {waiting: "Waiting…", copied: "Copied", failed: "Not copied"};
const SHOWN_FOR = 2000;  // milliseconds

export function copyLabel(owner) {
  return state.copying?.owner === owner ? LABELS[state.copying.status] : "Copy";
}

// `text` may be a promise.
export async function copy(owner, text) {
  const copying = {owner, status: "waiting"};
  update({copying});
  const finished = await text;
  if (state.copying !== copying) return;  // something else was copied meanwhile
  copying.status = finished && await write(finished) ? "copied" : "failed";
  update();
  await sleep(SHOWN_FOR);
  if (state.copying === copying) update({copying: null});
}

let textToCopy = null;

async function write(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text).then(() => true, () => false);
  // Browsers offer that only over HTTPS and on localhost.
  textToCopy = text;
  const succeeded = document.execCommand("copy");
  textToCopy = null;
  return succeeded;
}

export function onCopy(event) {
  const text = textToCopy ?? getSelection().toString();
  if (!text) return;
  event.clipboardData.setData("text/plain", text);
  event.preventDefault();
  if (state.copying?.status === "waiting" && !textToCopy) update({copying: null});
}
