/** One dataset's profile: what fitd found in the files. */

import { path, request } from "../core/api.js";
import { h } from "../core/dom.js";
import { bytes, capital, count, nameOf, number, percent, shape } from "../core/format.js";
import { mayChange, maySubmit } from "../core/session.js";
import {
  card,
  dotted,
  facts,
  heading,
  notice,
  prose,
  status,
  tile,
  warnings,
  when,
} from "../parts/basics.js";
import { guarded } from "../parts/confirm.js";
import { table } from "../parts/table.js";

const MOST_CLASSES = 500;
const DELETE = {
  question: "Delete this dataset?",
  consequence: "Its files are removed for good. Models that were trained on it keep working.",
  yes: "Delete the dataset",
};
const WAITING = {
  processing: "fitd is reading the files. The profile appears here when it has finished.",
  on_demand: "It is downloaded when a job first uses it.",
};

export function isBuiltIn({ id }) {
  return !id.startsWith("ds_");
}

export function isUsable({ status: state }) {
  return state === "ready" || state === "on_demand";
}

export function datasetPage(screen, id) {
  screen.poll(async () => {
    const dataset = await screen.get(path`v1/datasets/${id}`);
    screen.show(nameOf(dataset), () => view(screen, dataset));
    return dataset.status !== "processing";
  });
}

function view(screen, dataset) {
  const { id, error, columns, classes, description } = dataset;
  async function remove() {
    await request(path`v1/datasets/${id}`, { method: "DELETE" });
    screen.go("#/datasets");
  }
  const train = h("a.button.primary", { href: path`#/new?dataset=${id}` }, "Train on it");
  return [
    heading(nameOf(dataset), {
      badge: status(dataset.status),
      about: prose(description) ?? dotted(dataset.owner, ["uploaded ", when(dataset.created_at)]),
      actions: [
        maySubmit() && isUsable(dataset) && train,
        mayChange(dataset) && !isBuiltIn(dataset) && guarded(screen, "Delete", DELETE, remove),
      ],
    }),
    error && notice("error", error.message, h("code", error.code)),
    dataset.status in WAITING && notice("info", WAITING[dataset.status]),
    warnings(dataset.warnings),
    dataset.rows != null && tiles(dataset),
    h(
      "div.split",
      (columns || classes) &&
        h("div.stack", columns && columnTable(dataset), classes && labels(classes)),
      source(dataset),
    ),
  ];
}

function tiles({ rows, parts, columns, classes, sample_shape: sample, bytes: size }) {
  const split = Object.entries(parts ?? {}).map(([part, amount]) => `${number(amount)} ${part}`);
  return h(
    "div.tiles",
    tile("rows", number(rows), split.length > 1 && split.join(", ")),
    columns && tile("columns", number(columns.length)),
    sample && tile("sample shape", shape(sample)),
    classes && tile("classes", number(classes.length)),
    size != null && tile("size", bytes(size)),
  );
}

function columnTable({ columns, rows }) {
  const gaps = ({ missing }) =>
    missing
      ? [h("span.muted", percent(missing / rows)), " ", number(missing)]
      : h("span.muted", "none");
  const profile = [
    ["Name", ({ name }) => name],
    ["Type", ({ type }) => h("span.tag", type)],
    ["Distinct", ({ distinct }) => number(distinct), "number"],
    ["Missing", gaps, "number"],
  ];
  return card("Columns", table(profile, columns));
}

function labels(classes) {
  const more = classes.length - MOST_CLASSES;
  return card(
    "Classes",
    h(
      "div.row",
      classes.slice(0, MOST_CLASSES).map((label) => h("span.tag", label)),
      more > 0 && h("span.muted", `and ${count(more, "other")}`),
    ),
  );
}

function source({ id, kind, filenames, imported_from: importedFrom, dialect, sha256 }) {
  const spelt = (found) =>
    typeof found === "boolean"
      ? found
        ? "yes"
        : "no"
      : h("code", JSON.stringify(found).slice(1, -1));
  const detected = Object.entries(dialect ?? {}).filter(([, found]) => found != null);
  return card(
    "Source",
    facts([
      ["Id", h("code", id)],
      ["Kind", kind],
      ["Imported from", importedFrom?.join(", ")],
      ["Files", filenames.length > 0 && filenames.join(", ")],
      ...detected.map(([name, found]) => [capital(name.replace("_", " ")), spelt(found)]),
      ["SHA-256", sha256 && h("code", sha256)],
    ]),
  );
}
