// Building elements. A string is only ever text, so nothing that a user wrote becomes markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return show(element, ...children);
}

export function show(element, ...children) {
  element.replaceChildren(...children.flat(2).filter((child) => child || child === 0));
  return element;
}

export const h = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const $ = (id) => document.getElementById(id);
export const percent = (share) => `${Math.round(100 * share)}%`;
export const pill = (text, tone = "") => h("span", { class: `pill ${tone}` }, text);
export const empty = (text) => h("p", { class: "card empty" }, text);

export function button(label, onclick, { key, tone } = {}) {
  const attributes = { type: "button", class: tone, title: label, onclick, "aria-keyshortcuts": key };
  return h("button", attributes, key && h("kbd", { "aria-hidden": true }, key), h("span", {}, label));
}

export const spelt = (answer) => (typeof answer === "string" ? answer : JSON.stringify(answer));

// For reading, where a call in JSON would be mostly punctuation.
export function worded(answer) {
  if (typeof answer?.name !== "string" || !answer.arguments) return spelt(answer);
  const given = Object.entries(answer.arguments).map(([name, value]) => `${name}: ${spelt(value)}`);
  return `${answer.name}(${given.join(", ")})`;
}

// A field for an answer or a note, in the place of a row's buttons.
export function editor(actions, text, save) {
  const before = [...actions.children];
  const cancel = () => show(actions, before);
  const field = h("textarea", { "aria-label": "New text", rows: 2, required: true }, text);
  const submit = h("button", { class: "primary" }, "Save");
  const form = h("form", { class: "editor" }, field, submit, button("Cancel", cancel));
  form.onsubmit = (event) => {
    event.preventDefault();
    return save(field.value);
  };
  field.onkeydown = (event) => {
    if (event.key === "Escape") cancel();
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
      event.preventDefault();
      form.requestSubmit();
    }
  };
  show(actions, form);
  field.focus();
  field.select();
}

export function parsed(text, agent) {
  if (!["json", "tool_call"].includes(agent.output)) return text;
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Error(`This agent's answers are JSON: ${error.message}`);
  }
}

let fading;
export function toast(text) {
  show($("toast"), text).classList.add("shown");
  clearTimeout(fading);
  fading = setTimeout(() => $("toast").classList.remove("shown"), 5000);
}
