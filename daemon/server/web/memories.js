import { change, get } from "./api.js";
import { button, editor, empty, h, parsed, pill, show, spelt, worded } from "./dom.js";

export function memoryCard(memory) {
  const { value } = memory;
  const worth = value == null ? pill("unmeasured") : pill(`value ${value > 0 ? "+" : ""}${value.toFixed(2)}`, value < 0 ? "bad" : "good");
  const marks = [memory.pinned && pill("pinned", "good"), memory.state !== "live" && pill(memory.state, "warn")];
  return [
    h("div", { class: "heading" }, h("p", {}, memory.text), h("span", { class: "marks" }, marks, worth)),
    memory.answer != null && h("p", { class: "answer" }, worded(memory.answer)),
    h("small", {}, `${memory.level} ${memory.id} · by the ${memory.author} · graded in ${memory.picked} answers`),
  ];
}

export function memories(root, agent) {
  const list = h("div");
  const search = h("input", { type: "search", placeholder: "Search by meaning", "aria-label": "Search", oninput: load });
  const levels = ["trajectory", "tip", "skill", "tool"].map((one) => h("option", {}, one));
  const level = h("select", { "aria-label": "Level", onchange: load }, h("option", { value: "" }, "every level"), levels);
  const retired = h("input", { type: "checkbox", onchange: load });
  const adding = h("div", { class: "actions" });
  const add = button("Add a tip", () =>
    editor(adding, "", async (text) => {
      await save({ text });
      show(adding, add);
    }),
  );
  show(root, h("div", { class: "toolbar" }, search, level, h("label", {}, retired, "retired too"), show(adding, add)), list);

  let latest = 0;
  async function load() {
    const turn = ++latest;
    const found = await get(agent, "memories", { search: search.value, level: level.value, ...(retired.checked && { all: 1 }) });
    if (turn === latest) show(list, found.length ? h("ul", { class: "card list" }, found.map(row)) : empty("No such memory."));
  }

  async function save(body) {
    await change(agent, body);
    await load();
  }

  function row(memory) {
    const { id, answer } = memory;
    const actions = h("div", { class: "actions" });
    const act = (label, action) => button(label, () => save({ id, action }), { tone: "quiet" });
    const edit = () =>
      memory.level === "trajectory"
        ? editor(actions, spelt(answer ?? ""), async (text) => save({ id, answer: parsed(text, agent) }))
        : editor(actions, memory.text, (text) => save({ id, text }));
    show(
      actions,
      memory.level !== "tool" && button("Edit", edit, { tone: "quiet" }),
      memory.pinned ? act("Unpin", "unpin") : act("Pin", "pin"),
      ["retired", "merged", "archived"].includes(memory.state) ? act("Restore", "restore") : act("Retire", "retire"),
    );
    return h("li", {}, memoryCard(memory), actions);
  }

  return { update: () => list.querySelector("form") || load() };
}
