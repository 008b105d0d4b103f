/** The new-job form's simple fields. Whatever else the spec holds, they leave alone. */

import { h } from "../core/dom.js";
import { nameOf, value as spelt } from "../core/format.js";
import { select } from "../parts/basics.js";
import { field } from "./field.js";

const AUTOMATIC = ["", "Automatic"];
const OWN_MODEL = "as in the JSON";
const RATE = "/optimizer/learning_rate";
const TASKS = ["classification", "regression", "forecast"];

/** A dataset's `data`, with a first guess at the target. */
export function dataFor(dataset) {
  return { dataset: dataset.id, ...(dataset.columns && { target: dataset.columns.at(-1).name }) };
}

export function datasetOf(draft, datasets) {
  const given = draft.get("/data/dataset");
  return datasets.find(({ id, name }) => given === id || given === name);
}

/**
 * The fields, by group. Each has a `pointer` into the spec, and `options` or `numeric` unless it is
 * free text. `read` and `write` stand in where it is more than the value at its pointer.
 */
export function groupsFor(draft, datasets, catalog) {
  return {
    Data: dataFields(draft, datasets),
    Training: [
      {
        label: "Model",
        pointer: "/model",
        options: [AUTOMATIC, ...catalog.presets],
        read: (model) => model && (typeof model === "string" ? model : (model.preset ?? OWN_MODEL)),
        write: (preset) => preset !== OWN_MODEL && draft.set("/model", preset && { preset }),
      },
      { label: "Epochs", pointer: "/epochs", numeric: true, hint: "If empty, it stops early" },
      { label: "Batch size", pointer: "/batch_size", numeric: true },
      {
        label: "Optimizer",
        pointer: "/optimizer",
        options: catalog.optimizers,
        read: (given) => (typeof given === "string" ? given : (given?.type ?? "Adam")),
        write: (type) => draft.set("/optimizer", { type, learning_rate: draft.get(RATE) }),
      },
      {
        label: "Learning rate",
        pointer: RATE,
        numeric: true,
        write: (rate) => {
          if (!draft.get("/optimizer")) draft.set("/optimizer", "Adam");
          draft.set(RATE, rate);
        },
      },
      { label: "Seed", pointer: "/seed", numeric: true, placeholder: "Random" },
    ],
    Job: [
      { label: "Name", pointer: "/name", placeholder: "Optional" },
      {
        label: "Accelerator",
        pointer: "/accelerator",
        options: ["any", "tpu", "gpu", "cpu"],
        read: (given) => given ?? "any",
      },
      { label: "Priority", pointer: "/priority", numeric: true, placeholder: "0" },
    ],
  };
}

function dataFields(draft, datasets) {
  const dataset = datasetOf(draft, datasets);
  const names = dataset?.columns?.map(({ name }) => name);
  const forecasting = draft.get("/data/forecast") != null;
  const label = (each) =>
    datasets.filter((other) => nameOf(other) === nameOf(each)).length > 1
      ? `${nameOf(each)} (${each.id.slice(-4)})`
      : nameOf(each);
  const table = [
    { label: "Target", pointer: "/data/target", options: names, hint: "The column to predict" },
    {
      label: "Task",
      pointer: "/data/task",
      options: [AUTOMATIC, ...TASKS],
      read: (task) => (forecasting ? "forecast" : task),
      write: (task) => {
        const time = dataset?.columns?.find(({ type }) => type === "time")?.name;
        draft.set("/data/forecast", task === "forecast" ? { time, horizon: 1 } : undefined);
        draft.set("/data/task", task === "forecast" ? undefined : task);
      },
    },
  ];
  const forecast = [
    {
      label: "Time",
      pointer: "/data/forecast/time",
      options: [["", "File order"], ...(names ?? [])],
    },
    {
      label: "Series",
      pointer: "/data/forecast/series",
      options: [["", "One series"], ...(names ?? [])],
      hint: "The column that tells series apart",
    },
    { label: "Window", pointer: "/data/forecast/window", numeric: true, hint: "Rows to look back" },
    {
      label: "Horizon",
      pointer: "/data/forecast/horizon",
      numeric: true,
      hint: "Steps to predict",
      write: (steps) => draft.set("/data/forecast/horizon", steps ?? 1),
    },
  ];
  return [
    {
      label: "Dataset",
      pointer: "/data/dataset",
      options: datasets.map((each) => [each.id, label(each)]),
      read: (given) => dataset?.id ?? given,
      write: (id) => draft.set("/data", dataFor(datasets.find((each) => each.id === id) ?? { id })),
    },
    ...(dataset?.kind === "table" ? table : []),
    ...(forecasting ? forecast : []),
    {
      label: "Validation share",
      pointer: "/data/validation_split",
      numeric: true,
      placeholder: "0.1",
    },
    { label: "Test share", pointer: "/data/test_split", numeric: true, placeholder: "0" },
  ];
}

/** The field that a fault belongs at: the deepest one that its pointer lies in. */
export function fieldAt(pointer, fields) {
  return fields
    .filter((each) => `${pointer}/`.startsWith(`${each.pointer}/`))
    .sort((one, other) => other.pointer.length - one.pointer.length)[0];
}

export function specField(each, draft, faults, onEdit) {
  const { pointer, options, numeric, placeholder = "Automatic" } = each;
  const { read = (given) => given, write = (given) => draft.set(pointer, given) } = each;
  const text = spelt(read(draft.get(pointer)) ?? "");
  function oninput({ target: { value: typed } }) {
    // What is not a number goes into the spec as it is, and the service says what is wrong.
    const isNumber = numeric && typed.trim() && Number.isFinite(Number(typed));
    write(isNumber ? Number(typed) : typed || undefined);
    onEdit();
  }
  return field({ ...each, faults }, (props) => {
    const common = { ...props, oninput, disabled: draft.syntaxError !== null };
    if (options) {
      const listed = options.some((option) => [option].flat()[0] === text);
      return select({ ...common, value: text }, listed ? options : [text, ...options]);
    }
    // "0.0" on the way to "0.01" must not be rewritten as "0".
    const typing = document.activeElement?.id === props.id;
    const value = typing ? document.activeElement.value : text;
    return h("input", { ...common, value, placeholder, autocomplete: "off" });
  });
}
