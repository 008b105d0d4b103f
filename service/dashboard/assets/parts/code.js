/** Text to be copied: a command, a spec or an example. */

import { h } from "../core/dom.js";

export function code(text, label) {
  return h(
    "div.code",
    h("pre", { tabindex: 0, role: "group", "aria-label": label }, text),
    h("button.button", { type: "button", onclick: copy, "aria-label": `Copy ${label}` }, "Copy"),
  );
}

export function json(value, label) {
  return code(JSON.stringify(value, null, 2), label);
}

async function copy({ currentTarget: button }) {
  const text = button.previousSibling;
  getSelection().selectAllChildren(text);
  // Over plain HTTP beyond localhost there is no clipboard API.
  if (navigator.clipboard) await navigator.clipboard.writeText(text.textContent);
  else document.execCommand("copy");
  button.firstChild.data = "Copied";
  setTimeout(() => (button.firstChild.data = "Copy"), 1500);
}
