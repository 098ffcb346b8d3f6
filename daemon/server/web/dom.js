// Building elements. A string is only ever text, so nothing that a user wrote becomes markup.

import { count, plain } from "./words.js";

const CHARACTERS = 400;
const LINES = 6;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return show(element, children);
}

export function show(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

const drawn = new WeakMap();

// Redraws only if `data` has changed, so that focus, selection and what is unfolded stay.
export function keep(element, data, draw) {
  const key = JSON.stringify(data);
  if (drawn.get(element) !== key) show(element, draw());
  drawn.set(element, key);
}

export const h = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const $ = (id) => document.getElementById(id);
export const pill = (text, tone = "") => h("span", { class: `pill ${tone}` }, text);
export const empty = (...text) => h("p", { class: "card empty" }, text);
export const soft = (...text) => h("p", { class: "soft" }, text);
export const fault = (text) => h("p", { class: "fault", role: "alert" }, plain(text));
export const figure = (name, value, note, tone = "") => h("div", { class: `figure ${tone}` }, soft(name), h("b", {}, value), h("small", {}, note));
export const actions = (...buttons) => h("div", { class: "actions" }, buttons);
export const labelled = (name, control, hint) =>
  h("label", { class: "field" }, h("span", {}, name), control, hint && h("small", {}, hint));
export const options = (pairs) => pairs.map(([value, text]) => h("option", { value }, text));
export const address = (agent, tab) => `#${new URLSearchParams({ agent, tab })}`;

// Ignores a press while `work` is still running.
function singly(element, work) {
  return async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await work(event);
    } finally {
      element.ariaBusy = null;
    }
  };
}

// The second click of a double-click is dropped: it may land on what the first one brought up.
export function button(label, work, tone) {
  const element = h("button", { type: "button", class: tone }, label);
  const pressed = singly(element, work);
  element.onclick = (event) => (event.detail > 1 ? event.preventDefault() : pressed(event));
  return element;
}

// A form that shows its own errors. Enter sends it, but starts a line in code and on a phone.
export function form(children, { send, label = "Save", cancel, more }) {
  const said = h("div");
  const buttons = actions(h("button", { class: "primary" }, label), more, cancel && button("Cancel", cancel));
  const element = h("form", { class: "stack" }, children, said, buttons);
  element.onsubmit = singly(element, async () => {
    show(said);
    try {
      await send();
    } catch (error) {
      show(said, fault(error.message));
    }
  });
  element.onkeydown = (event) => {
    if (event.isComposing) return;
    if (event.key === "Escape") cancel?.();
    const prose = event.target.matches("select, textarea:not(.code)") && !matchMedia("(hover: none)").matches;
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey || (prose && !event.shiftKey))) {
      event.preventDefault();
      element.requestSubmit();
    }
  };
  return element;
}

export const textarea = (text, attributes = {}) => h("textarea", { rows: 1, dir: "auto", ...attributes }, text);

// A user's text. A long one shows its start, and a button for the rest.
export function passage(text, tone = "") {
  const start = [...text.split("\n", LINES).join("\n")].slice(0, CHARACTERS).join("");
  const element = h("p", { class: `passage ${tone}`, dir: "auto" }, text);
  if (start.length >= text.trimEnd().length) return element;
  const words = h("span");
  const toggle = button("", () => unfold(toggle.ariaExpanded !== "true"), "link");
  function unfold(open) {
    show(words, open ? `${text} ` : `${start}… `);
    show(toggle, open ? "Show less" : `Show all ${count(text.length, "character")}`).ariaExpanded = open;
  }
  unfold(false);
  return show(element, words, toggle);
}

export function table(name, columns, rows) {
  const row = (tag) => (cells) => h("tr", {}, cells.map((cell) => h(tag, { dir: "auto" }, cell)));
  const whole = h("table", {}, h("thead", {}, row("th")(columns)), h("tbody", {}, rows.map(row("td"))));
  return h("div", { class: "scrolls", role: "region", "aria-label": name, tabindex: 0 }, whole);
}

let fading;
export function toast(text) {
  show($("toast"), plain(text)).classList.add("shown");
  clearTimeout(fading);
  fading = setTimeout(() => $("toast").classList.remove("shown"), 6000);
}
