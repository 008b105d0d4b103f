/** The first page: the queue, the workers, and every job. */

import { path, query } from "../core/api.js";
import { curl, jsonOption, quote } from "../core/curl.js";
import { h } from "../core/dom.js";
import { count, nameOf } from "../core/format.js";
import { maySubmit, session } from "../core/session.js";
import { elapsed, hardware, headline, shareDone, standing } from "../job/summary.js";
import {
  bar,
  card,
  dotted,
  empty,
  heading,
  linkTo,
  select,
  status,
  when,
} from "../parts/basics.js";
import { code } from "../parts/code.js";
import { pager, table } from "../parts/table.js";
import { MOST_COMPARED, compareAddress } from "./compare.js";

const UNENDED = ["running", "queued", "paused"];
const STATUSES = [...UNENDED, "succeeded", "failed", "cancelled"];
const FILTERS = ["status", "name", "owner", "sweep", "after"];
const QUEUE_ROWS = 6;

/** The jobs ticked for comparing. They stay so from page to page. */
const ticked = new Set();

export function jobsPage(screen) {
  const filters = Object.fromEntries(FILTERS.map((name) => [name, screen.query.get(name)]));
  const search = { text: filters.name ?? "" };
  screen.poll(async () => {
    const [workers, page, ...unended] = await Promise.all(
      [
        "v1/workers",
        `v1/jobs${query({ ...filters, limit: 25 })}`,
        ...UNENDED.map((each) => `v1/jobs?status=${each}`),
      ].map((url) => screen.get(url)),
    );
    const unused = !page.data.length && !query(filters);
    screen.show("Jobs", () => [
      heading("Jobs", {
        actions: maySubmit() && h("a.button.primary", { href: "#/new" }, "New job"),
      }),
      h("div.columns", queue(unended), fleet(workers.data)),
      unused ? welcome() : list(screen, page, filters, search),
    ]);
  });
}

function queue(pages) {
  const jobs = pages.flatMap(({ data }) =>
    data.toSorted((one, other) => (one.queue?.position ?? 0) - (other.queue?.position ?? 0)),
  );
  const total = ({ data, has_more: more }, index) =>
    data.length > 0 &&
    h(
      "a",
      { href: `#/?status=${UNENDED[index]}` },
      `${data.length}${more ? "+" : ""} ${UNENDED[index]}`,
    );
  const item = (job) =>
    h(
      "li",
      h(
        "div",
        linkTo("jobs", job),
        job.status === "running" && bar(shareDone(job), "Training"),
        h("small.muted", standing(job)),
      ),
      status(job.status),
    );
  return card(
    ["Queue", h("span.muted", dotted(...pages.map(total)))],
    jobs.length
      ? h("ul.list", jobs.slice(0, QUEUE_ROWS).map(item))
      : h("p.muted", "Nothing is running or waiting."),
  );
}

function fleet(workers) {
  const item = (worker) =>
    h(
      "li",
      { key: worker.id },
      h(
        "div",
        h("span", hardware(worker)),
        h(
          "small.muted",
          dotted(
            worker.id,
            worker.job && h("a", { href: path`#/jobs/${worker.job}` }, "its job"),
            worker.plugins?.length > 0 && `plugins: ${worker.plugins.join(", ")}`,
            worker.status === "lost" && ["last seen ", when(worker.last_seen_at)],
          ),
        ),
      ),
      status(worker.status),
    );
  const url = new URL(".", location.href).href.slice(0, -1);
  const start = `fitd worker --url ${quote(url)}${session.locked ? " --token WORKER_TOKEN" : ""}`;
  return card(
    "Workers",
    workers.length > 0 && h("ul.list.long", workers.map(item)),
    workers.every((worker) => worker.status === "lost") && [
      h("p.muted", "No worker is ready, so jobs will wait. If none is on its way, start one:"),
      code(start, "the command"),
    ],
  );
}

function welcome() {
  const first = jsonOption({ data: { dataset: "digits" } });
  return h(
    "section.card",
    maySubmit()
      ? empty(
          "No jobs yet",
          "Train a first model on the built-in digits, which takes seconds, or bring your own data.",
          h(
            "div.row",
            h("a.button.primary", { href: "#/new?dataset=digits" }, "Train on digits"),
            h("a.button", { href: "#/datasets" }, "Upload a dataset"),
          ),
          code(curl("v1/jobs", [first], { token: session.locked }), "the curl command"),
        )
      : empty("No jobs yet", "They appear here as soon as someone submits one."),
  );
}

function list(screen, page, filters, search) {
  const filter = (name) => (event) =>
    screen.go(`#/${query({ ...filters, [name]: event.target.value, after: null })}`);
  const tools = h(
    "div.row",
    h("input", {
      type: "search",
      "aria-label": "Name",
      placeholder: "Exact name",
      value: search.text,
      oninput: ({ target }) => (search.text = target.value),
      onchange: filter("name"),
    }),
    select({ "aria-label": "Status", value: filters.status ?? "", onchange: filter("status") }, [
      ["", "Any status"],
      ...STATUSES,
    ]),
  );
  const columns = [
    [h("span.unseen", "Compare"), (job) => tick(screen, job), "tight"],
    [
      "Job",
      (job) => [
        linkTo("jobs", job),
        " ",
        job.sweep && h("a.tag", { href: path`#/sweeps/${job.sweep}` }, "sweep"),
      ],
    ],
    ["Status", (job) => status(job.status)],
    ["Score", headline, "number.minor"],
    ["Epochs", (job) => job.progress.epoch.toLocaleString("en"), "number.minor"],
    ["Time", elapsed, "number.minor"],
    ...(session.locked ? [["Owner", (job) => job.owner, "minor"]] : []),
    ["Submitted", (job) => when(job.created_at), "number.minor"],
  ];
  const all = h("a.button", { href: "#/" }, "Show every job");
  return card(
    ["All jobs", tools],
    page.data.length
      ? table(columns, page.data, (job) => job.id)
      : empty("No job matches", "A name must match in full.", all),
    h("footer", page.data.length > 0 && comparing(), pager(screen, "#/", page)),
  );
}

function tick(screen, job) {
  const checked = ticked.has(job.id);
  return h("input", {
    type: "checkbox",
    "aria-label": `Compare ${nameOf(job)}`,
    checked,
    disabled: !checked && ticked.size >= MOST_COMPARED,
    onchange: () => {
      if (!ticked.delete(job.id)) ticked.add(job.id);
      screen.redraw();
    },
  });
}

function comparing() {
  if (ticked.size < 2) return h("span.muted", "Tick two or more jobs to compare them.");
  const address = compareAddress([...ticked]);
  const open = { href: address, onclick: () => ticked.clear() };
  return h("a.button.primary", open, `Compare ${count(ticked.size, "job")}`);
}
