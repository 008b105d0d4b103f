/** One sweep: how its search goes, and its trials, best first. */

import { chart } from "../charts/chart.js";
import { path, post } from "../core/api.js";
import { h } from "../core/dom.js";
import { nameOf, number, score, value } from "../core/format.js";
import { mayChange } from "../core/session.js";
import { card, dotted, empty, heading, status, tile, when } from "../parts/basics.js";
import { json } from "../parts/code.js";
import { guarded } from "../parts/confirm.js";
import { table } from "../parts/table.js";
import { compareAddress } from "./compare.js";

const BEST_COMPARED = 5;
const CANCEL = {
  question: "Cancel this sweep?",
  consequence: "Its unended trials are cancelled too. Finished ones keep their models.",
  yes: "Cancel the sweep",
};

export function sweepPage(screen, id) {
  const url = path`v1/sweeps/${id}`;
  const refresh = screen.poll(async () => {
    const sweep = await screen.get(url);
    const cancel = () => post(`${url}/cancel`).then(refresh);
    screen.show(nameOf(sweep), () => view(sweep, guarded(screen, "Cancel", CANCEL, cancel)));
    return sweep.done;
  });
}

function view(sweep, cancelButton) {
  const { spec, best } = sweep;
  const trials = sweep.trials.map((trial, index) => ({
    ...trial,
    place: index + 1,
    outcome: outcomeOf(trial, sweep),
  }));
  const sign = spec.direction === "maximize" ? -1 : 1;
  const finished = trials.filter(({ outcome }) => outcome === "succeeded");
  const ranked = finished.toSorted((one, other) => sign * (one.objective - other.objective));
  const compared = ranked.flatMap(({ job }) => job ?? []).slice(0, BEST_COMPARED);
  const pruned = trials.filter((trial) => trial.pruned).length;
  return [
    heading(nameOf(sweep), {
      badge: status(sweep.status),
      about: dotted(`${spec.method} search`, sweep.owner, ["submitted ", when(sweep.created_at)]),
      actions: [
        compared.length > 1 &&
          h("a.button", { href: compareAddress(compared) }, `Compare the best ${compared.length}`),
        !sweep.done && mayChange(sweep) && cancelButton,
      ],
    }),
    h(
      "div.tiles",
      tile(`best ${spec.objective}`, score(best?.objective), ranked[0] && trialLink(ranked[0])),
      tile(
        "trials",
        `${trials.length} of ${spec.trials}`,
        `${finished.length} finished, ${pruned} pruned`,
      ),
      Object.entries(best?.parameters ?? {}).map(([name, each]) =>
        tile(name, shown(each), "in the best trial"),
      ),
    ),
    finished.length > 0 && card("Search", h("div.charts", charts(spec, finished, sign))),
    card(
      "Trials",
      trials.length
        ? trialTable(spec, [...ranked, ...trials.filter(({ outcome }) => outcome !== "succeeded")])
        : empty("No trials yet", "The first is about to be queued."),
      h("details", h("summary", "The full spec"), json(spec, "the spec")),
    ),
  ];
}

function outcomeOf({ pruned, error, objective }, sweep) {
  if (pruned) return "pruned";
  if (error) return "failed";
  if (objective != null) return "succeeded";
  return sweep.done ? "cancelled" : "pending";
}

function charts(spec, finished, sign) {
  const ys = finished.map(({ objective }) => objective);
  const dots = (xs) => ({ name: spec.objective, xs, ys, colour: 0, dots: true });
  const places = finished.map(({ place }) => place);
  let best = ys[0];
  const soFar = ys.map((each) => (best = sign * each < sign * best ? each : best));

  function byParameter([name, { values, log }]) {
    const tried = finished.map(({ parameters }) => parameters[name]);
    const names = values?.map(shown);
    const xs = names ? tried.map((each) => names.indexOf(shown(each))) : tried;
    return chart({
      title: `by ${name}`,
      x: { name, log, names, whole: !!names },
      series: [dots(xs)],
    });
  }
  return [
    chart({
      title: `${spec.objective} by trial`,
      x: { name: "trial", whole: true },
      series: [
        dots(places),
        { name: "best so far", xs: places, ys: soFar, colour: 1, dashed: true },
      ],
    }),
    Object.entries(spec.parameters).map(byParameter),
  ];
}

function trialTable(spec, trials) {
  const parameter = (name) => [name, ({ parameters }) => shown(parameters[name]), "number"];
  const columns = [
    ["Trial", trialLink, "fixed"],
    ["Outcome", ({ outcome, error }) => [status(outcome), " ", h("small.muted", error)]],
    [spec.objective, ({ objective }) => score(objective), "number"],
    ...Object.keys(spec.parameters).map(parameter),
  ];
  return table(columns, trials, ({ place }) => place);
}

function trialLink({ job, place }) {
  return job ? h("a", { href: path`#/jobs/${job}` }, `Trial ${place}`) : `Trial ${place}`;
}

function shown(parameter) {
  return typeof parameter === "number" ? number(parameter) : value(parameter);
}
