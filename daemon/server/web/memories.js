// What the agent remembers: searching, editing, pinning and retiring it.

import { get, post } from "./api.js";
import { correction } from "./correction.js";
import { actions, button, form, h, labelled, options, show, textarea, toast } from "./dom.js";
import { impact } from "./impact.js";
import { LEVELS, memoryCard } from "./memory.js";
import { pages } from "./pages.js";

const DONE = {
  pin: "Pinned: the agent will not retire it by itself.",
  unpin: "Unpinned.",
  retire: "Retired. Tick “Retired too” to find and restore it.",
  restore: "Restored.",
};

function noteForm(place, name, text, send, cancel, attributes) {
  const box = textarea(text, { required: true, rows: 2, ...attributes });
  show(place, form(labelled(name, box), { send: () => send(box.value), cancel }));
  box.focus();
  box.select();
}

export function memories(root, agent) {
  const list = pages(
    (start) => get(agent, "listing", { search: search.value, level: level.value, everything: retired.checked, start }),
    row,
    () => (search.value.trim() || level.value ? "No memory matches." : "It remembers nothing yet. Grade an answer, add a tip, or upload a file."),
  );
  const search = h("input", { type: "search", placeholder: "Words, a meaning, or an id", "aria-label": "Search", oninput: list.search });
  const kinds = Object.entries(LEVELS).map(([value, name]) => [value, `${name}s`]);
  const level = h("select", { "aria-label": "Kind", onchange: list.search }, options([["", "All kinds"], ...kinds]));
  const retired = h("input", { type: "checkbox", onchange: list.search });
  const adding = h("div", { class: "card" });
  const tried = h("div", { class: "stack tight" });
  const add = button("Add a tip", () => noteForm(adding, "What should it keep in mind?", "", addTip, closeTip));
  show(root, h("div", { class: "toolbar" }, search, level, h("label", {}, retired, "Retired too"), add), adding, tried, list.node);

  function closeTip() {
    show(adding);
    add.focus();
  }

  const tryOut = (route, id) => impact(tried, agent, route, id, list.load);

  async function addTip(text) {
    const { id } = await post(agent, "memory", { text });
    closeTip();
    tryOut("try_note", id);
    await list.load(0);
  }

  function row(memory) {
    const { id, task } = memory;
    const editing = h("div", { class: "editing" });

    async function save(route, body) {
      const at = [...item.parentNode.children].indexOf(item);
      const saved = await post(agent, route, body);
      if (body.text || body.comment) tryOut(body.text ? "try_note" : "try_comment", saved.id);
      await list.load();
      (root.querySelectorAll(".list > li")[at] ?? search).focus({ preventScroll: true });
    }
    function cancel() {
      show(editing);
      buttons.hidden = false;
      edit.focus();
    }
    const act = (label, action) => button(label, () => save("memory", { id, action }).then(() => toast(DONE[action])), "quiet");
    const edit = button("Edit", async () => {
      const shape = memory.level === "trajectory" && (await get(agent, "form", { id: task }));
      buttons.hidden = true;
      if (shape) correction(editing, agent, shape, { save: (said) => save("grade", { id: task, ...said }), cancel });
      else noteForm(editing, "Its new text", memory.text, (text) => save("memory", { id, text }), cancel);
    }, "quiet");
    const editRule = button("Edit as JSON", () => {
      buttons.hidden = true;
      noteForm(editing, "Its rules", JSON.stringify(memory.rules, null, 2), (text) => save("memory", { id, text }), cancel, { class: "code", rows: 10 });
    }, "quiet");
    const buttons = actions(
      memory.level !== "tool" && edit,
      memory.rule && editRule,
      memory.pinned ? act("Unpin", "unpin") : act("Pin", "pin"),
      ["retired", "merged", "archived"].includes(memory.state) ? act("Restore", "restore") : act("Retire", "retire"),
    );
    const item = h("li", { tabindex: -1 }, memoryCard(memory), buttons, editing);
    return item;
  }

  return (_, entered) => (entered || !root.querySelector("li")) && !list.isEdited() && list.load();
}
