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

function call(tools, answer, { orWords, changed }) {
  const inWords = orWords ? [["", "No tool: answer in words"]] : [];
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
  function draw() {
    if (!made.has(chooser.value)) made.set(chooser.value, editorFor(tools.find(({ name }) => name === chooser.value)));
    show(place, made.get(chooser.value).node);
  }
  chooser.onchange = () => {
    draw();
    changed();
  };
  draw();
  return { node: [labelled("Tool", chooser), place], read: () => made.get(chooser.value).read(), chooser };
}

// One call is an object, and several are a list. Only a lone call can give way to words.
function calls({ tools, output, most_calls }, answer) {
  const [items, list] = [[], h("div", { class: "stack" })];
  const more = button("Add a call", () => add().chooser.focus());
  function changed() {
    const several = items.length > 1;
    more.hidden = items.length >= most_calls || !items[0].chooser.value;
    items.forEach(({ chooser, remove, legend }, n) => {
      if (output === "text") chooser.options[0].disabled = several;
      remove.hidden = legend.hidden = !several;
      legend.textContent = `Call ${n + 1}`;
    });
  }
  function add(given) {
    const one = call(tools, given, { orWords: output === "text", changed });
    one.legend = h("legend");
    one.remove = button("Remove this call", () => {
      items.splice(items.indexOf(one), 1);
      row.remove();
      changed();
      more.focus();
    }, "quiet");
    const row = list.appendChild(h("fieldset", { class: "stack" }, one.legend, one.node, actions(one.remove)));
    if (items.push(one) > 1 && !one.chooser.value) {
      one.chooser.selectedIndex = 1;
      one.chooser.onchange();
    }
    changed();
    return one;
  }
  for (const one of Array.isArray(answer) && answer.length ? answer : [answer]) add(one);
  return { node: [list, actions(more)], read: () => (items.length > 1 ? items.map((one) => one.read()) : items[0].read()) };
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
  if (shape.tools.length) return orJson(calls(shape, answer));
  if (shape.output === "text") return text(answer);
  const editor = field(shape.schema ?? {}, answer ?? undefined, { required: true });
  return editor.isJson ? editor : orJson(editor);
}

export function correction(place, agent, shape, { save, cancel }) {
  const editor = editorFor(agent, shape, shape.answer);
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
