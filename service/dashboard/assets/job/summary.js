/** A job in a few words, for lists and headings. */

import { h } from "../core/dom.js";
import { MISSING, duration, number, score } from "../core/format.js";

export const PARTS = ["train", "validation", "test"];

/** The metric to judge it by: any but the loss, on the rows furthest from training. */
export function headline({ result, metrics }) {
  const part = result && PARTS.findLast((each) => result.scores[each]);
  const scores = part ? result.scores[part] : (metrics ?? {});
  const names = Object.keys(scores);
  const heldOut = names.filter((name) => name.startsWith("val_"));
  const candidates = heldOut.length ? heldOut : names;
  const name = candidates.find((each) => !/(^|_)loss$/.test(each)) ?? candidates[0];
  if (!name) return MISSING;
  const prefix = { validation: "val_", test: "test_" }[part] ?? "";
  return [h("span.muted", prefix + name), " ", score(scores[name])];
}

export function shareDone({ progress: { epoch, epochs, step, steps } }) {
  return epochs ? Math.min((epoch + (steps ? step / steps : 0)) / epochs, 1) : 0;
}

export function standing({ status, queue, spec, progress: { epoch, epochs, eta_seconds: eta } }) {
  if (queue) return `No. ${queue.position} in the queue: ${queue.reason}`;
  const done = `${number(epoch)} of ${number(epochs)} epochs`;
  if (status !== "running" || eta == null) return done;
  return `${done} · ${spec.early_stopping ? "up to" : "about"} ${duration(eta)} left`;
}

export function elapsed({ started_at: start, finished_at: end, status }) {
  if (!start || (!end && status !== "running")) return MISSING;
  return duration(((end ? new Date(end) : Date.now()) - new Date(start)) / 1000);
}

/** Of a worker, or of a job's `device`. */
export function hardware({ accelerator, replicas, kind, backend }) {
  const cores = replicas > 1 ? ` × ${replicas}` : "";
  return `${accelerator.toUpperCase()}${cores} · ${kind} · ${backend}`;
}

export function architecture(model) {
  if (Array.isArray(model?.layers)) return model.layers.map((layer) => layer.type).join(", ");
  return model?.application ?? model?.plugin ?? model?.preset;
}
