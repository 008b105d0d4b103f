/** Every sweep. */

import { query } from "../core/api.js";
import { curl, jsonOption } from "../core/curl.js";
import { h } from "../core/dom.js";
import { score } from "../core/format.js";
import { session } from "../core/session.js";
import { empty, heading, linkTo, status, when } from "../parts/basics.js";
import { code } from "../parts/code.js";
import { pager, table } from "../parts/table.js";

const EXAMPLE = {
  job: { data: { dataset: "digits" }, epochs: 10 },
  trials: 8,
  parameters: { "optimizer.learning_rate": { low: 0.0001, high: 0.1, log: true } },
};
const COLUMNS = [
  ["Sweep", (sweep) => linkTo("sweeps", sweep)],
  ["Status", (sweep) => status(sweep.status)],
  ["Method", ({ spec }) => spec.method, "minor"],
  ["Trials", ({ spec, trials }) => `${trials.length} of ${spec.trials}`, "number.minor"],
  [
    "Best",
    ({ spec, best }) => [h("span.muted.minor", spec.objective), " ", score(best?.objective)],
    "number",
  ],
  ["Submitted", (sweep) => when(sweep.created_at), "number.minor"],
];

export function sweepsPage(screen) {
  screen.poll(async () => {
    const page = await screen.get(
      `v1/sweeps${query({ limit: 20, after: screen.query.get("after") })}`,
    );
    screen.show("Sweeps", () => [
      heading("Sweeps"),
      h(
        "section.card",
        page.data.length
          ? table(COLUMNS, page.data, (sweep) => sweep.id)
          : empty(
              "No sweeps yet",
              "A sweep trains one job many times over, to find its best settings. Start one like this:",
              code(
                curl("v1/sweeps", [jsonOption(EXAMPLE)], { token: session.locked }),
                "the curl command",
              ),
            ),
        pager(screen, "#/sweeps", page),
      ),
    ]);
  });
}
