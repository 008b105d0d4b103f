/** An operation's examples, and a curl command for it. */

import { curl, jsonOption, quote } from "../core/curl.js";
import { nameIn } from "./schemas.js";

/** `[title, value]` for each example of a body, wherever OpenAPI lets one be written. */
export function examplesOf({ example, examples = {}, schema = {} }, schemas) {
  const named = Object.entries(examples).map(([name, each]) => [each.summary ?? name, each.value]);
  if (named.length) return named;
  const own = example ?? (schema.$ref ? schemas[nameIn(schema.$ref)] : schema)?.examples?.[0];
  return own === undefined ? [] : [["Example", own]];
}

/** A path's parameters are in capitals, to be filled in. */
export function commandFor({ method, path, requestBody, responses }, schemas, token) {
  const url = path.slice(1).replace(/{(\w+)}/g, (_, name) => name.toUpperCase());
  const sent = requestBody?.content ?? {};
  const answered = Object.keys(responses[200]?.content ?? {});
  const body = [];
  if (sent["application/json"]) {
    body.push(jsonOption(examplesOf(sent["application/json"], schemas)[0]?.[1] ?? {}));
  } else if (sent["multipart/form-data"]) {
    body.push("-F file=@data.csv");
  }
  const implied = body.length ? "POST" : "GET";
  const isFile = answered.some((type) => type === "*/*" || type === "application/octet-stream");
  const options = [
    method !== implied && `-X ${quote(method)}`,
    answered.includes("text/event-stream") && "-N",
    isFile && "-OJ",
    ...body,
  ];
  return curl(url, options.filter(Boolean), { token });
}
