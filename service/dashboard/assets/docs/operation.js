/** One route: what it takes, what it answers, and how to call it. */

import { h } from "../core/dom.js";
import { prose } from "../parts/basics.js";
import { code, json } from "../parts/code.js";
import { table } from "../parts/table.js";
import { commandFor, examplesOf } from "./examples.js";
import { fieldTable, schemaBody, typeOf } from "./schemas.js";

export function methodTag(method) {
  return h("span.method", { "data-method": method }, method);
}

/** `token` is whether the service needs one. */
export function operationCard(operation, schemas, token) {
  const {
    operationId: id,
    method,
    path,
    summary,
    description,
    parameters,
    requestBody,
  } = operation;
  const guarded = token && /^\/(v1|metrics)/.test(path);
  return h(
    "section.card",
    { id, key: id, "aria-label": `${method} ${path}` },
    h("header", h("h3.row", methodTag(method), h("code", path)), h("span.muted", summary)),
    description && h("p", prose(description)),
    code(commandFor(operation, schemas, guarded), "the curl command"),
    parameters?.length > 0 && [h("h4", "Parameters"), fieldTable(parameters)],
    requestBody && Object.entries(requestBody.content).map((each) => body(each, schemas)),
    h("h4", "Responses"),
    responses(operation.responses, schemas),
  );
}

function body([type, media], schemas) {
  return [
    h("h4", "Body ", h("code.muted", type)),
    schemaBody(media.schema ?? {}),
    examples(media, schemas),
  ];
}

function responses(byStatus, schemas) {
  const bodies = ({ content = {} }) =>
    Object.entries(content).map(([type, { schema }]) =>
      h("div", h("span.type", schema && [typeOf(schema), " "]), h("small.muted", type)),
    );
  const columns = [
    ["Status", ([status]) => h("code", status), "fixed"],
    ["Body", ([, response]) => bodies(response)],
    ["Notes", ([, response]) => prose(response.description)],
  ];
  const successes = Object.entries(byStatus).filter(([status]) => status.startsWith("2"));
  return [
    table(columns, Object.entries(byStatus)),
    successes.map(([status, { content = {} }]) =>
      Object.values(content).map((media) => examples(media, schemas, `${status}: `)),
    ),
  ];
}

export function examples(media, schemas, prefix = "") {
  return examplesOf(media, schemas).map(([title, value]) =>
    h(
      "details",
      h("summary", prefix + title),
      (typeof value === "string" ? code : json)(value, "the example"),
    ),
  );
}
