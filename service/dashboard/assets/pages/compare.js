/** Several jobs side by side. It polls, since a browser has too few connections for their streams. */

import { chart, colour } from "../charts/chart.js";
import { path } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, nameOf, number, score, value } from "../core/format.js";
import { EPOCH_AXIS } from "../job/curves.js";
import { History } from "../job/history.js";
import { PARTS, elapsed } from "../job/summary.js";
import { card, choice, empty, heading, status } from "../parts/basics.js";
import { table } from "../parts/table.js";

export const MOST_COMPARED = 8;

export function compareAddress(ids) {
  return `#/compare?jobs=${ids.map(encodeURIComponent).join(",")}`;
}

export function comparePage(screen) {
  const ids = new Set(screen.query.get("jobs")?.split(",").filter(Boolean));
  const entries = [...ids].slice(0, MOST_COMPARED).map((id) => ({ id }));
  if (!entries.length) {
    const back = h("a.button", { href: "#/" }, "Choose jobs");
    return screen.show("Compare", () => empty("Nothing to compare", "Tick some jobs first.", back));
  }
  let rows = "validation";
  function choose(name) {
    rows = name;
    screen.redraw();
  }
  screen.poll(async () => {
    await Promise.all(entries.map((entry) => entry.job?.done || load(screen, entry)));
    const names = entries.map(({ job }) => nameOf(job));
    for (const [index, entry] of entries.entries()) {
      const twin = names.indexOf(names[index]) !== names.lastIndexOf(names[index]);
      entry.name = twin ? `${names[index]} (${entry.id.slice(-4)})` : names[index];
    }
    screen.show("Compare", () => [
      heading(`Compare ${count(entries.length, "job")}`),
      curves(entries, rows, choose),
      card("Outcome", sideBySide(entries, outcomes(entries.map(({ job }) => job)))),
      differences(entries),
    ]);
    return entries.every(({ job }) => job.done);
  });
}

async function load(screen, entry) {
  const job = await screen.get(path`v1/jobs/${entry.id}`);
  // A later attempt goes over earlier epochs again, so they are read anew at its start and its end.
  const settled = job.attempt === 1 || (job.attempt === entry.job?.attempt && !job.done);
  const history = (settled && entry.history) || new History();
  for (let more = true; more;) {
    const after = history.epochs.length;
    const page = await screen.get(path`v1/jobs/${job.id}/metrics?limit=20000&after=${after}`);
    page.data.forEach((row) => history.add(row));
    more = page.has_more;
  }
  Object.assign(entry, { job, history });
}

function curves(entries, wanted, choose) {
  const validated = entries.some(({ history }) => history.metrics.has("val_loss"));
  const prefix = validated && wanted === "validation" ? "val_" : "";
  const plot = (metric) =>
    chart({
      title: metric,
      x: EPOCH_AXIS,
      series: entries
        .map(({ name, history: { epochs, metrics } }, index) => ({
          name,
          xs: epochs,
          ys: metrics.get(metric),
          colour: index,
        }))
        .filter(({ ys }) => ys),
    });
  const metrics = [...new Set(entries.flatMap(({ history }) => history.names()))];
  return card(
    ["Curves", validated && choice("Rows", ["validation", "train"], wanted, choose)],
    metrics.length
      ? h(
          "div.charts",
          metrics.map((name) => plot(prefix + name)),
        )
      : empty("No epochs yet", "The curves grow here as the jobs train."),
  );
}

function outcomes(jobs) {
  const scores = PARTS.toReversed().flatMap((part) => {
    const each = jobs.map((job) => job.result?.scores[part] ?? {});
    const names = [...new Set(each.flatMap(Object.keys))];
    return names.map((name) => [`${part} ${name}`, each.map((found) => score(found[name]))]);
  });
  return [
    ["status", jobs.map((job) => status(job.status))],
    ...scores,
    ["epochs", jobs.map((job) => number(job.progress.epoch))],
    ["time", jobs.map(elapsed)],
  ];
}

function differences(entries) {
  const specs = entries.map(({ job }) => ({ ...job.spec, name: null }));
  const lines = differing(specs).map(([field, values]) => [h("code", field), values.map(brief)]);
  return card(
    "Where the specs differ",
    lines.length ? sideBySide(entries, lines) : h("p.muted", "Nowhere, their names aside."),
  );
}

/** `[dotted path, values]`. It goes into objects only where every job has one of the same type. */
function differing(values, field) {
  if (new Set(values.map((each) => JSON.stringify(each ?? null))).size === 1) return [];
  if (!values.every((each) => isBranch(each) && each.type === values[0].type))
    return [[field, values]];
  return [...new Set(values.flatMap(Object.keys))].flatMap((key) =>
    differing(
      values.map((each) => each[key]),
      field ? `${field}.${key}` : key,
    ),
  );
}

function isBranch(node) {
  return Array.isArray(node) ? node.some(isBranch) : node !== null && typeof node === "object";
}

function brief(node) {
  if (!isBranch(node) || Array.isArray(node)) return value(node ?? undefined);
  const { type, ...rest } = node;
  const given = Object.entries(rest).filter(([, each]) => each !== null);
  const text = given.map(([key, each]) => `${key} ${value(each)}`).join(", ");
  return [value(type ?? ""), h("small.muted.under", text)];
}

function sideBySide(entries, lines) {
  const column = ({ id, name }, index) => [
    [h("i.swatch", colour(index)), " ", h("a", { href: path`#/jobs/${id}` }, name)],
    ([, values]) => values[index],
  ];
  const first = [h("span.unseen", "Field"), ([field]) => field];
  return h(
    "div.even",
    { "--columns": entries.length + 1 },
    table([first, ...entries.map(column)], lines),
  );
}
