/** One job, live. */

import { path, request } from "../core/api.js";
import { h } from "../core/dom.js";
import { follow } from "../core/events.js";
import { capital, nameOf } from "../core/format.js";
import { classFindings } from "../job/classes.js";
import { controls } from "../job/controls.js";
import { curves } from "../job/curves.js";
import { History } from "../job/history.js";
import { numberFindings, ofOutput, readPredictions } from "../job/numbers.js";
import { artifactUrl, downloads, log, setUp, timing } from "../job/records.js";
import { byOutput, heldOut, highlights, scores } from "../job/scores.js";
import { headline, shareDone, standing } from "../job/summary.js";
import {
  bar,
  card,
  choice,
  dotted,
  heading,
  notice,
  status,
  warnings,
  when,
} from "../parts/basics.js";

export function jobPage(screen, id) {
  const url = path`v1/jobs/${id}`;
  const state = { job: null, history: new History(), log: "", artifacts: [] };
  function set(changes) {
    Object.assign(state, changes);
    screen.redraw();
  }

  const refresh = screen.poll(async () => {
    const job = await screen.get(url);
    if (!state.job) {
      follow(screen, id, take);
      findDataset(job.spec.data.dataset);
    }
    set({ job, pausing: state.pausing && job.status === "running" });
    screen.show(nameOf(job), () => view(screen, state, set, refresh));
    set({ log: await (await request(`${url}/logs`, { signal: screen.signal })).text() });
    if (job.status === "succeeded") await loadResults();
    return job.done;
  });

  function take(events) {
    for (const { type, data } of events) {
      if (type === "epoch") state.history.add(data);
      else if (type !== "progress") refresh();
      else if (!state.job.done) state.job.progress = data;
      if (data.status === "succeeded") state.history.dropAbandoned();
    }
    screen.redraw();
  }

  /** Only for its name. A model outlives its dataset, so it may be gone. */
  function findDataset(datasetId) {
    screen.get(path`v1/datasets/${datasetId}`).then(
      (dataset) => set({ dataset }),
      () => set({ dataset: null }),
    );
  }

  async function loadResults() {
    const { data: artifacts } = await screen.get(`${url}/artifacts`);
    set({ artifacts });
    const sizes = new Map(artifacts.map(({ name, bytes }) => [name, bytes]));
    if (sizes.has("report.json")) set({ report: await screen.get(artifactUrl(id, "report.json")) });
    const outputs = heldOut(state.report).flatMap((part) => byOutput(state.report[part]));
    const numeric = outputs.some(([, found]) => !found.classes);
    if (numeric && sizes.has("predictions.csv")) {
      const file = artifactUrl(id, "predictions.csv");
      set({
        predictions: await readPredictions(file, sizes.get("predictions.csv"), screen.signal),
      });
    }
  }
}

function view(screen, state, set, refresh) {
  const { job } = state;
  const { error, result } = job;
  return [
    heading(nameOf(job), {
      badge: status(state.pausing ? "pausing" : job.status),
      about: dotted(job.name && h("code", job.id), job.owner, ["submitted ", when(job.created_at)]),
      actions: controls(screen, state, refresh),
    }),
    error && notice("error", [h("b", error.message), h("br"), error.hint], h("code", error.code)),
    warnings(job.warnings),
    !job.done && progress(job),
    result && highlights(state),
    h(
      "div.split",
      h(
        "div.stack",
        curves(state, set),
        result && [findings(state, set), scores(state)],
        log(state),
      ),
      h("div.stack", downloads(state), timing(job), setUp(state)),
    ),
  ];
}

function progress(job) {
  return h(
    "section.card",
    { "aria-label": "Progress" },
    h("header", h("span", standing(job)), job.metrics && h("span", headline(job))),
    bar(shareDone(job), "Training"),
  );
}

function findings(state, set) {
  const parts = heldOut(state.report);
  if (!parts.length) return null;
  const part = state.part ?? parts.at(-1);
  const outputs = new Map(byOutput(state.report[part]));
  const names = [...outputs.keys()];
  const output = state.output ?? names[0];
  const found = outputs.get(output);
  const predictions = state.predictions && ofOutput(state.predictions, output);
  return card(
    [`${capital(part)} rows`, choice("Rows", parts, part, (name) => set({ part: name }))],
    names.length > 1 &&
      h("div.row", choice("Output", names, output, (name) => set({ output: name, target: null }))),
    found.classes
      ? classFindings(found)
      : numberFindings(found, part, { ...state, predictions }, set),
  );
}
