/** What can be done to a job, as far as its state and the user's role allow. */

import { path, post, request } from "../core/api.js";
import { h } from "../core/dom.js";
import { mayChange, maySubmit } from "../core/session.js";
import { button } from "../parts/basics.js";
import { guarded } from "../parts/confirm.js";

const CANCEL = {
  question: "Cancel this job?",
  consequence: "It stops at once and leaves no model. Retrying goes on from its last checkpoint.",
  yes: "Cancel the job",
};
const DELETE = {
  question: "Delete this job?",
  consequence: "Its model, metrics and log are removed for good.",
  yes: "Delete the job",
};

/** `state.pausing` is set from the asking until the job's checkpoint is safe. */
export function controls(screen, state, refresh) {
  const { job, pausing } = state;
  const url = path`v1/jobs/${job.id}`;
  async function steer(action) {
    const { status } = await post(`${url}/${action}`);
    state.pausing = action === "pause" && status === "running";
    refresh();
  }
  async function retry() {
    screen.go(path`#/jobs/${(await post(`${url}/retry`)).id}`);
  }
  async function remove() {
    await request(url, { method: "DELETE" });
    screen.go("#/");
  }
  const mine = mayChange(job);
  const [label, action] =
    job.status === "paused" || pausing ? ["Resume", "resume"] : ["Pause", "pause"];
  return [
    mine && !job.done && button(label, () => screen.act(() => steer(action))),
    mine && job.done && job.status !== "succeeded" && button("Retry", () => screen.act(retry)),
    maySubmit() && h("a.button", { href: path`#/new?from=${job.id}` }, "Clone"),
    mine && !job.done && guarded(screen, "Cancel", CANCEL, () => steer("cancel")),
    mine && job.done && guarded(screen, "Delete", DELETE, remove),
  ];
}
