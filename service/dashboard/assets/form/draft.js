/** The spec that the form edits. The fields and the JSON text are two views of it. */

export class Draft {
  /** Why `text` is no spec. Until it is mended, `spec` is the last one that was. */
  syntaxError = null;

  constructor(spec) {
    this.spec = spec;
    this.text = JSON.stringify(spec, null, 2);
  }

  /** The value at a JSON Pointer. */
  get(pointer) {
    return keysOf(pointer).reduce((node, key) => node?.[key], this.spec);
  }

  /** Undefined removes the field, and with it any object that is left empty. */
  set(pointer, value) {
    this.spec = changed(this.spec, keysOf(pointer), value) ?? {};
    this.text = JSON.stringify(this.spec, null, 2);
    this.syntaxError = null;
  }

  write(text) {
    this.text = text;
    try {
      const spec = JSON.parse(text);
      this.syntaxError = isObject(spec) ? null : "A spec is a JSON object, in braces.";
      if (!this.syntaxError) this.spec = spec;
    } catch (error) {
      this.syntaxError = `This is not JSON: ${error.message}`;
    }
  }
}

function changed(node, [key, ...deeper], value) {
  if (key === undefined) return value;
  // "adam" is short for {"type": "adam"}.
  const copy = isObject(node) ? { ...node } : typeof node === "string" ? { type: node } : {};
  copy[key] = changed(copy[key], deeper, value);
  if (copy[key] === undefined) delete copy[key];
  return Object.keys(copy).length ? copy : undefined;
}

function keysOf(pointer) {
  return pointer.split("/").slice(1);
}

function isObject(value) {
  return value !== null && typeof value === "object" && !Array.isArray(value);
}
