/** Asking before something that cannot be undone. */

import { h, render } from "../core/dom.js";
import { button } from "./basics.js";

/** A button that asks `question`, and on a yes has the screen do `action`. */
export function guarded(screen, label, { question, consequence, yes }, action) {
  function ask() {
    const dialog = document.body.appendChild(document.createElement("dialog"));
    dialog.ariaLabel = question;
    dialog.onclose = () => dialog.remove();
    screen.signal.addEventListener("abort", () => dialog.close());
    const agree = () => {
      dialog.close();
      screen.act(action);
    };
    render(
      dialog,
      h("h2", question),
      h("p.muted", consequence),
      h(
        "div.row",
        button("Go back", () => dialog.close()),
        button(yes, agree, "primary.danger"),
      ),
    );
    dialog.showModal();
  }
  return button(label, ask, "danger");
}
