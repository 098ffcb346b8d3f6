// The form for a right answer, in the agent's form of output.

import { post } from "./api.js";
import { actions, button, form, h, labelled, options, show, soft, textarea } from "./dom.js";
import { field, jsonField } from "./fields.js";
import { result } from "./result.js";
import { isCall, spelt, worded } from "./words.js";

const NAME = "The right answer";

// Each editor is a `node`, and `read()` for its value.
function text(answer, attributes) {
  const box = textarea(answer == null ? "" : spelt(answer), { required: true, ...attributes });
  return { node: labelled(NAME, box), read: () => box.value };
}

function label({ labels, only_these }, answer) {
  if (only_these) return field({ enum: labels }, answer, { name: NAME, required: true });
  const box = h("input", { required: true, value: answer, dir: "auto", autocomplete: "off" });
  const known = h("datalist", { id: `labels-${Math.random()}` }, options(labels.map((one) => [one, one])));
  box.setAttribute("list", known.id);
  return { node: [labelled(NAME, box, "One of its labels, or a new one."), known], read: () => box.value };
}

function query(agent, answer) {
  const [editor, rows] = [text(answer, { class: "code", rows: 3, spellcheck: "false" }), h("div", { class: "result" })];
  const run = button("Show its rows", async () => show(rows, result(await post(agent, "query", { text: editor.read() }))));
  editor.node.oninput = () => show(rows);
  return { node: [editor.node, rows], read: editor.read, more: run };
}

function call({ tools, output }, answer) {
  const inWords = output === "text" ? [["", "No tool: answer in words"]] : [];
  const chooser = h("select", {}, options([...inWords, ...tools.map(({ name }) => [name, name])]));
  const place = h("div", { class: "stack" });
  const made = new Map(); // by tool, so that looking at another loses nothing
  if (tools.some(({ name }) => name === answer?.name)) chooser.value = answer.name;

  function editorFor(tool) {
    if (!tool) return text(isCall(answer) ? "" : answer);
    const schema = { type: "object", ...tool.parameters };
    const given = field(schema, answer?.arguments, { required: true, strict: tool.name !== answer?.name });
    return { node: [tool.description && soft(tool.description), given.node], read: () => ({ name: tool.name, arguments: given.read() }) };
  }
  chooser.onchange = () => {
    if (!made.has(chooser.value)) made.set(chooser.value, editorFor(tools.find(({ name }) => name === chooser.value)));
    show(place, made.get(chooser.value).node);
  };
  chooser.onchange();
  return { node: [labelled("Tool", chooser), place], read: () => made.get(chooser.value).read() };
}

// What a form cannot express can be written as JSON.
function orJson(editor) {
  const place = h("div", { class: "stack" }, editor.node);
  const more = button("Edit as JSON", () => {
    editor = jsonField(editor.read(), { name: NAME, required: true });
    show(place, editor.node).querySelector("textarea").focus();
    more.remove();
  }, "quiet");
  return { node: place, read: () => editor.read(), more };
}

function editorFor(agent, shape, answer) {
  if (shape.output === "label") return label(shape, answer);
  if (shape.output === "sql") return shape.has_rows ? query(agent, answer) : text(answer, { class: "code" });
  if (shape.tools.length && !Array.isArray(answer)) return orJson(call(shape, answer));
  if (shape.output === "text") return text(answer);
  const editor = field(shape.schema ?? {}, answer ?? undefined, { required: true });
  return editor.isJson ? editor : orJson(editor);
}

export function correction(place, agent, shape, answer, { save, cancel }) {
  const editor = editorFor(agent, shape, answer);
  const tip = textarea("");
  const send = (expected) => save({ expected, comment: tip.value.trim() || null });
  const choices = shape.choices.map((one) => button(worded(one), () => send(one), "choice"));
  const parts = [
    editor.node,
    choices.length > 0 && h("div", {}, h("small", {}, "Or take the answer of a similar task"), actions(choices)),
    h("details", {}, h("summary", {}, "Add a tip"), labelled("What should it keep in mind for such tasks?", tip)),
  ];
  const first = show(place, form(parts, { send: () => send(editor.read()), cancel, more: editor.more })).querySelector("form").elements;
  const control = [...first].find((one) => one.matches("input, select, textarea, button"));
  control.focus();
  if (control.matches("input, textarea:not(.code)")) control.select();
}
