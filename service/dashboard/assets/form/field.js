/** A labelled control, with its hint and what is wrong with it. */

import { h } from "../core/dom.js";

/** `control` makes the input from the props that tie it to the rest. Labels differ on a page. */
export function field({ label, hint, faults = [] }, control) {
  const id = label.toLowerCase().replace(/\W+/g, "-");
  const invalid = faults.length > 0;
  return h(
    "div.field",
    { key: id },
    h("label", { for: id }, label),
    control({ id, "aria-invalid": invalid, "aria-describedby": `${id}-note` }),
    h(
      "div",
      { id: `${id}-note` },
      faults.map((fault) => h("p.fault", { role: "alert" }, fault)),
      !invalid && h("small.muted", hint),
    ),
  );
}
