/** JSON Schemas, as a reader wants them: a type in a few words, and a table of fields. */

import { h } from "../core/dom.js";
import { prose } from "../parts/basics.js";
import { table } from "../parts/table.js";

const BOUNDS = {
  minimum: "≥",
  exclusiveMinimum: ">",
  maximum: "≤",
  exclusiveMaximum: "<",
  minItems: "items ≥",
  maxItems: "items ≤",
  maxLength: "length ≤",
};

export function nameIn(reference) {
  return reference.split("/").at(-1);
}

export function typeOf(schema = {}) {
  const { $ref, items, prefixItems, additionalProperties: values, format } = schema;
  const options = schema.anyOf ?? schema.oneOf ?? schema.allOf;
  const literals = schema.enum ?? ("const" in schema && [schema.const]);
  if ($ref) return h("a", { href: `#schema-${nameIn($ref)}` }, nameIn($ref));
  if (options) return between(" | ", options.map(typeOf));
  if (literals) return literals.map((each) => JSON.stringify(each)).join(" | ");
  if (prefixItems) return ["[", between(", ", prefixItems.map(typeOf)), "]"];
  if (items) return ["list of ", typeOf(items)];
  if (typeof values === "object") return ["map of ", typeOf(values)];
  return format ?? [schema.type ?? "any"].flat().join(" | ");
}

/** `fields` are `{name, schema, required, description}`, and `in` for parameters. */
export function fieldTable(fields) {
  const name = (field) => [
    h("code", field.name),
    h("small.muted.under", [field.in, field.required && "required"].filter(Boolean).join(", ")),
  ];
  const columns = [
    ["Name", name, "fixed"],
    ["Type", ({ schema }) => h("span.type", typeOf(schema))],
    [
      "Notes",
      ({ schema = {}, description = schema.description }) => [prose(description), limits(schema)],
    ],
  ];
  return table(columns, fields);
}

/** An object's fields, or else its type. */
export function schemaBody(schema) {
  const { properties, required = [] } = schema;
  if (!properties) return h("p.type", typeOf(schema));
  return fieldTable(
    Object.entries(properties).map(([name, each]) => ({
      name,
      schema: each,
      required: required.includes(name),
    })),
  );
}

function limits(schema) {
  const bounded = Object.assign({}, ...(schema.anyOf ?? []), schema);
  const notes = Object.entries(BOUNDS)
    .filter(([name]) => name in bounded)
    .map(([name, sign]) => `${sign} ${bounded[name]}`);
  if (schema.default != null) notes.unshift(`default ${JSON.stringify(schema.default)}`);
  return h("small.muted.under", notes.join(" · "));
}

function between(separator, items) {
  return items.map((item, index) => [index > 0 && separator, item]);
}
