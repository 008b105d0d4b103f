/** The form for a new job. The service checks the spec as it is edited. */

import { Problem, path, post } from "../core/api.js";
import { curl, jsonOption } from "../core/curl.js";
import { h } from "../core/dom.js";
import { count, number, shape } from "../core/format.js";
import { maySubmit, session } from "../core/session.js";
import { Draft } from "../form/draft.js";
import { field } from "../form/field.js";
import { dataFor, datasetOf, fieldAt, groupsFor, specField } from "../form/fields.js";
import { button, card, dotted, empty, heading, warnings } from "../parts/basics.js";
import { code } from "../parts/code.js";
import { table } from "../parts/table.js";
import { isUsable } from "./dataset.js";

const TYPING_PAUSE_MS = 400;
const LAYER_COLUMNS = [
  ["Layer", (layer) => h("span", { title: layer.name }, layer.type)],
  ["Output", (layer) => shape(layer.output_shape ?? []), "number"],
  ["Parameters", (layer) => number(layer.parameters), "number"],
];

export function newJobPage(screen) {
  if (!maySubmit()) {
    const why = "A reader's token cannot submit jobs. Sign in with a user's.";
    return screen.show("New job", () => empty("Not with this token", why));
  }
  screen.poll(async () => {
    const [from, chosen] = [screen.query.get("from"), screen.query.get("dataset")];
    const [catalog, { data }, original, wanted] = await Promise.all([
      screen.get("v1/catalog"),
      screen.get("v1/datasets?limit=1000"),
      from && screen.get(path`v1/jobs/${from}`),
      chosen && screen.get(path`v1/datasets/${chosen}`),
    ]);
    const datasets = data.filter(isUsable);
    if (wanted && !datasets.some(({ id }) => id === wanted.id)) datasets.push(wanted);
    const first = wanted || datasets.find(({ status }) => status === "ready") || datasets[0];
    const draft = new Draft(original ? original.spec : { data: dataFor(first) });
    const form = new JobForm(screen, draft, datasets, catalog);
    screen.show("New job", () => form.view());
    return true;
  });
}

class JobForm {
  /** The service's last word: `{spec}`, with its `validation` or a `problem`. */
  #verdict = {};
  #checking = false;
  #timer;

  constructor(screen, draft, datasets, catalog) {
    Object.assign(this, { screen, draft, datasets, catalog });
    this.#edited();
  }

  view() {
    const { draft } = this;
    const groups = groupsFor(draft, this.datasets, this.catalog);
    const fields = Object.values(groups).flat();
    const faultsAt = (place) =>
      this.#faults()
        .filter(({ pointer }) => fieldAt(pointer, fields) === place)
        .map(({ pointer, detail }) =>
          pointer && pointer !== place?.pointer ? `${pointer}: ${detail}` : detail,
        );
    const control = (each) => specField(each, draft, faultsAt(each), () => this.#edited());
    const group = ([name, members]) =>
      h("fieldset", h("legend", name), h("div.fields", members.map(control)));
    const command = curl("v1/jobs", [jsonOption(draft.spec)], { token: session.locked });
    return [
      heading("New job", {
        about: "Only the data is needed. fitd chooses whatever you leave out.",
      }),
      h(
        "div.split.wide",
        h(
          "form.card",
          { onsubmit: (event) => this.#submit(event) },
          Object.entries(groups).map(group),
          this.#editor(draft.syntaxError ? [draft.syntaxError] : faultsAt(undefined)),
          h(
            "div.row",
            h("button.button.primary", this.screen.busy ? "Submitting…" : "Submit the job"),
          ),
        ),
        h(
          "div.stack",
          this.#summary(),
          card("The same with curl", code(command, "the curl command")),
        ),
      ),
    ];
  }

  #editor(faults) {
    const { text } = this.draft;
    const oninput = ({ target }) => {
      this.draft.write(target.value);
      this.#edited();
    };
    const rows = Math.min(Math.max(text.split("\n").length + 1, 6), 24);
    return field(
      { label: "Full spec", hint: "JSON, in step with the fields above", faults },
      (props) => h("textarea", { ...props, value: text, rows, spellcheck: "false", oninput }),
    );
  }

  #summary() {
    const { spec, validation, problem } = this.#verdict;
    const fresh = spec === this.draft.spec;
    if (!fresh && !this.#checking && this.#wouldDownload()) {
      const why = "Checking this spec downloads its dataset.";
      return card(
        "Model",
        empty(
          "Not checked yet",
          why,
          button("Check it", () => this.#check()),
        ),
      );
    }
    const state = h("span.muted", { role: "status" }, !fresh && "Checking…");
    if (problem)
      return card(["Model", state], empty("Not yet a job", "Mend what is marked in the form."));
    if (!validation) return card(["Model", state]);
    const { summary, spec: resolved } = validation;
    const { task } = resolved.data;
    return card(
      ["Model", state],
      warnings(validation.warnings),
      h(
        "p",
        dotted(
          summary?.layers?.length > 0 && h("b", count(summary.parameters, "parameter")),
          typeof task === "string" ? task : count(Object.keys(task).length, "output"),
          `${resolved.early_stopping ? "up to " : ""}${count(resolved.epochs, "epoch")}`,
          resolved.batch_size && `batch ${number(resolved.batch_size)}`,
        ),
      ),
      summary?.layers?.length
        ? h("div.long", table(LAYER_COLUMNS, summary.layers))
        : h("p.muted", "Its layers are known once a worker has built it."),
    );
  }

  #faults() {
    const { problem } = this.#verdict;
    if (!problem) return [];
    return problem.faults.length ? problem.faults : [{ pointer: "", detail: problem.message }];
  }

  #wouldDownload() {
    return datasetOf(this.draft, this.datasets)?.status === "on_demand";
  }

  #edited() {
    clearTimeout(this.#timer);
    if (this.#wouldDownload()) this.#verdict = {};
    else this.#timer = setTimeout(() => this.#check(), TYPING_PAUSE_MS);
    this.screen.redraw();
  }

  /** One at a time, since each may read the whole dataset. */
  async #check() {
    const { spec } = this.draft;
    if (this.#checking || spec === this.#verdict.spec || this.screen.signal.aborted) return;
    this.#checking = true;
    this.screen.redraw();
    try {
      this.#verdict = { spec, validation: await post("v1/jobs/validate", spec) };
    } catch (problem) {
      this.#verdict = { spec, problem };
    }
    this.#checking = false;
    if (spec === this.draft.spec) this.screen.redraw();
    else this.#edited();
  }

  #submit(event) {
    event.preventDefault();
    const { spec, syntaxError } = this.draft;
    this.screen.act(async () => {
      try {
        if (!syntaxError) return this.screen.go(path`#/jobs/${(await post("v1/jobs", spec)).id}`);
      } catch (problem) {
        if (!(problem instanceof Problem && problem.faults.length)) throw problem;
        this.#verdict = { spec, problem };
      }
      this.screen.redraw();
      requestAnimationFrame(() => document.querySelector("[aria-invalid=true]")?.focus());
    });
  }
}
