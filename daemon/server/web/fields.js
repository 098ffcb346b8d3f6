// Form fields from a JSON Schema. Each is a `node`, and `read()`, which is undefined if left out.
// The daemon validates what they give.

import { actions, button, h, labelled, options, show, textarea } from "./dom.js";
import { parsed, spelt } from "./words.js";

const DEEPEST = 12;

function typeOf(value) {
  if (JSON.isRawJSON?.(value)) return "number";
  return value === null ? "null" : Array.isArray(value) ? "array" : typeof value;
}

const own = (object, key) => (object && Object.hasOwn(object, key) ? object[key] : undefined);
const merged = (a, b) => ({
  ...a,
  ...b,
  ...((a.properties || b.properties) && { properties: { ...a.properties, ...b.properties } }),
  required: [a.required, b.required].filter(Array.isArray).flat(),
});

// The schema with `$ref` and `allOf` folded in.
function resolved(schema, root, depth = 0) {
  if (typeOf(schema) !== "object" || depth > DEEPEST) return {};
  const { $ref, allOf = [], ...rest } = schema;
  const steps = $ref?.split("/").slice(1).map((step) => decodeURIComponent(step).replaceAll("~1", "/").replaceAll("~0", "~"));
  const target = /^#(\/|$)/.test($ref) ? steps.reduce(own, root) : null;
  return merged([target, ...allOf].map((part) => resolved(part, root, depth + 1)).reduce(merged), rest);
}

// The alternatives that a schema admits, each with one `type` or an `enum`, or with neither.
function variants(schema, root, depth = 0) {
  const { anyOf, oneOf, ...rest } = resolved(schema, root);
  if ((anyOf ?? oneOf) && depth < 3) {
    return (anyOf ?? oneOf).flatMap((one) => variants(one, root, depth + 1)).map((one) => merged(rest, one));
  }
  if ("const" in rest) return [{ ...rest, enum: [rest.const] }];
  if (rest.enum) return [rest];
  const listed = { boolean: [true, false], null: [null] };
  return [rest.type ?? (rest.properties && "object")].flat().map((type) => ({ ...rest, type, enum: own(listed, type) }));
}

function fits(schema, value) {
  if (schema.enum) return schema.enum.some((one) => JSON.stringify(one) === JSON.stringify(value));
  if (typeOf(value) !== (schema.type === "integer" ? "number" : schema.type)) return !schema.type;
  if (schema.type !== "object") return true;
  const agrees = ([name, part]) => part?.const === undefined || part.const === own(value, name);
  return Object.entries(schema.properties ?? {}).every(agrees);
}

// `blank` is null where an empty field stands for null.
const isNeeded = ({ required, blank }) => required && blank === undefined;
const title = ({ name, required }) => `${name ?? "The right answer"}${required ? "" : " (optional)"}`;
const group = (about, ...children) =>
  about.name
    ? h("fieldset", { class: "stack" }, h("legend", {}, title(about)), about.hint && h("small", {}, about.hint), children)
    : h("div", { class: "stack" }, children);

export function jsonField(value, about) {
  const box = textarea(JSON.stringify(value, null, 2), { class: "code", rows: 3, spellcheck: "false", required: isNeeded(about) });
  function read() {
    try {
      return box.value.trim() ? parsed(box.value) : about.blank;
    } catch (error) {
      throw new Error(`${about.name ?? "The answer"} is not JSON: ${error.message}`);
    }
  }
  return { node: labelled(title(about), box, about.hint ?? "As JSON."), read, isJson: true };
}

function choice(values, value, about) {
  const words = (one) => (one === true ? "yes" : one === false ? "no" : one === null ? "none (null)" : spelt(one));
  const blank = ["", about.required ? "Choose…" : "Left out"];
  const box = h("select", { required: about.required }, options([blank, ...values.map((one, n) => [`${n}`, words(one)])]));
  const at = values.findIndex((one) => JSON.stringify(one) === JSON.stringify(value));
  box.selectedIndex = 1 + (about.required && values.length === 1 ? 0 : at);
  return { node: labelled(title(about), box, about.hint), read: () => (box.value ? values[box.value] : undefined) };
}

function string(_, value, about) {
  const box = textarea(value);
  const blank = value === "" || isNeeded(about) ? "" : about.blank;
  return { node: labelled(title(about), box, about.hint), read: () => box.value || blank };
}

function number({ type, minimum, maximum }, value, about) {
  const bounds = { min: spelt(minimum), max: spelt(maximum), required: isNeeded(about) };
  const box = h("input", { type: "number", step: "any", value: spelt(value), ...bounds });
  const read = () => (!box.value ? about.blank : /^-?[1-9]\d*$/.test(box.value) ? parsed(box.value) : Number(box.value));
  return { node: labelled(title(about), box, about.hint ?? (type === "integer" && "A whole number.")), read };
}

function object(schema, value, about) {
  const declared = { ...Object.fromEntries(schema.required.map((name) => [name, undefined])), ...schema.properties };
  const undeclared = about.strict || schema.additionalProperties === false ? [] : Object.keys(value ?? {});
  const names = [...new Set([...Object.keys(schema.properties ?? {}), ...schema.required, ...undeclared])];
  if (!names.length && (about.name || schema.additionalProperties)) return jsonField(value, about);
  const fields = names.map((name) => {
    const within = { ...about.within, name, required: schema.required.includes(name) };
    return [name, field(own(declared, name) ?? schema.additionalProperties, own(value, name), within)];
  });
  const read = () => Object.fromEntries(fields.map(([name, one]) => [name, one.read()]).filter(([, got]) => got !== undefined));
  return { node: group(about, fields.map(([, one]) => one.node)), read };
}

function array(schema, value, about) {
  if (schema.prefixItems || Array.isArray(schema.items)) return jsonField(value, about);
  const [items, list] = [new Set(), h("div", { class: "stack" })];
  function add(item) {
    const one = field(schema.items, item, { ...about.within, name: "Item", required: true });
    const remove = button("Remove", () => {
      items.delete(one);
      row.remove();
      more.focus();
    }, "quiet");
    const row = h("div", { class: "item" }, one.node, remove);
    items.add(one);
    return list.appendChild(row);
  }
  const more = button("Add an item", () => add().querySelector("input, select, textarea")?.focus());
  for (const item of value ?? []) add(item);
  const read = () => (items.size || value || isNeeded(about) ? [...items].map((one) => one.read()) : about.blank);
  return { node: group(about, list, actions(more)), read };
}

const described = ({ type = "JSON", properties }) => (properties ? `With ${Object.keys(properties).join(", ")}` : type);

// Built only when it is chosen, so that a schema may refer to itself.
function oneOf(kinds, value, about) {
  const words = (kind, n) => [`${n}`, kind.title ?? (kind.enum ? kind.enum.map(spelt).join(", ") : described(kind))];
  const absent = isNeeded(about) ? [] : [["", "Left out"]];
  const chooser = h("select", { "aria-label": `Form of ${about.name ?? "the answer"}` }, options([...absent, ...kinds.map(words)]));
  const [place, at] = [h("div"), value === undefined ? -1 : kinds.findIndex((kind) => fits(kind, value))];
  let chosen;
  if (at >= 0) chooser.value = at;
  chooser.onchange = () => {
    const kind = chooser.value && kinds[chooser.value];
    chosen = kind && single(kind, value, { within: about.within, required: true, name: kind.properties ? undefined : "Value" });
    show(place, chosen?.node);
  };
  chooser.onchange();
  return { node: group(about, chooser, place), read: () => (chosen ? chosen.read() : about.blank) };
}

function single(schema, value, about) {
  if (schema.enum) return choice(schema.enum, value, about);
  const make = own({ string, number, integer: number, object, array }, schema.type);
  return make ? make(schema, fits(schema, value) ? value : undefined, about) : jsonField(value, about);
}

// With `strict`, what the schema does not name is dropped from the value.
export function field(schema, value, { name, required, strict, root = schema, depth = 0 }) {
  const all = depth > DEEPEST ? [{}] : variants(schema, root);
  const about = { name, required, strict, hint: resolved(schema, root).description, within: { root, depth: depth + 1 } };
  if (all.every((kind) => kind.enum)) return choice(all.flatMap((kind) => kind.enum), value, about);
  const kinds = all.filter((kind) => kind.type !== "null");
  if (kinds.length < all.length && (required || value === null)) about.blank = null;
  const omissible = kinds[0].properties && (!required || about.blank === null);
  return kinds[1] || omissible ? oneOf(kinds, value, about) : single(kinds[0], value, about);
}
