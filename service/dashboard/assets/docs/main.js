/** The API's reference, drawn from /openapi.json. */

import { get } from "../core/api.js";
import { h, render } from "../core/dom.js";
import { capital } from "../core/format.js";
import { readSession, session } from "../core/session.js";
import { empty, heading, prose } from "../parts/basics.js";
import { frame } from "../parts/frame.js";
import { examples, methodTag, operationCard } from "./operation.js";
import { schemaBody } from "./schemas.js";

function show(content) {
  render(document.getElementById("app"), frame({ section: "API" }, content));
}

function draw(api, filter = "") {
  const matches = (...texts) => texts.join(" ").toLowerCase().includes(filter.trim().toLowerCase());
  const { schemas } = api.components;
  const operations = Object.entries(api.paths)
    .flatMap(([path, methods]) =>
      Object.entries(methods).map(([method, each]) => ({
        ...each,
        path,
        method: method.toUpperCase(),
      })),
    )
    .filter(({ method, path, summary, description }) =>
      matches(method, path, summary, description),
    );
  const tags = [...Map.groupBy(operations, (each) => each.tags?.[0] ?? "other")];
  const names = Object.keys(schemas)
    .filter((name) => matches(name))
    .sort();
  const { title, version, summary, description } = api.info;

  const section = ([tag, members]) => [
    h("h2", capital(tag)),
    h("p.muted", prose(api.tags?.find(({ name }) => name === tag)?.description)),
    members.map((each) => operationCard(each, schemas, session.locked)),
  ];
  const entry = (name) =>
    h(
      "details",
      { id: `schema-${name}`, key: name },
      h("summary", name),
      h("p", prose(schemas[name].description)),
      schemaBody(schemas[name]),
      examples({ schema: schemas[name] }, schemas),
    );
  show(
    h(
      "div.reference",
      contents(tags, (text) => draw(api, text)),
      h(
        "div.stack",
        heading(`The ${title} API`, {
          badge: h("span.tag", version),
          about: summary,
          actions: h("a.button", { href: "openapi.json" }, "openapi.json"),
        }),
        description?.split("\n\n").map((paragraph) => h("p", prose(paragraph))),
        tags.map(section),
        names.length > 0 && [
          h("h2", { id: "schemas" }, "Schemas"),
          h("div.card.schemas", names.map(entry)),
        ],
        !tags.length &&
          !names.length &&
          empty("Nothing matches", "Try part of a path, or of a name."),
      ),
    ),
  );
}

function contents(tags, onFilter) {
  const link = ({ operationId, method, path }) =>
    h(
      "a",
      { href: `#${operationId}` },
      methodTag(method),
      path.replace(/^\/v1/, "").replace(/{\w+_id}/, "{id}"),
    );
  return h(
    "nav.contents",
    { "aria-label": "Routes" },
    h("input", {
      type: "search",
      placeholder: "Filter",
      "aria-label": "Filter the routes and schemas",
      oninput: ({ target }) => onFilter(target.value),
    }),
    h(
      "div",
      tags.map(([tag, members]) => [h("h4", capital(tag)), members.map(link)]),
      h("h4", h("a", { href: "#schemas" }, "Schemas")),
    ),
  );
}

/** The browser looked for the address's target before it was drawn, and does not open a schema. */
function reveal(api) {
  const find = () => document.getElementById(location.hash.slice(1));
  if (location.hash && !find()) {
    document.querySelector("[type=search]").value = "";
    draw(api);
  }
  if (find()?.localName === "details") find().open = true;
  find()?.scrollIntoView();
}

try {
  const [api] = await Promise.all([get("openapi.json"), readSession()]);
  draw(api);
  reveal(api);
  addEventListener("hashchange", () => reveal(api));
} catch (error) {
  show(empty("Nothing to show", error.message));
  throw error;
}
