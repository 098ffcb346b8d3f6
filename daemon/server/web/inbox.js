import { get, post } from "./api.js";
import { $, button, editor, empty, h, parsed, percent, pill, show, spelt, worded } from "./dom.js";
import { trace } from "./trace.js";

export function inbox(root, agent, refresh) {
  let items = [];
  let chosen = null; // an id, so that a new arrival never slides under the next key
  const graded = new Set();

  async function grade(item, feedback) {
    if (graded.has(item.id)) return;
    graded.add(item.id);
    try {
      await post(agent, "feedback", { id: item.id, ...feedback });
    } catch (error) {
      graded.delete(item.id);
      throw error;
    }
    const at = items.findIndex((one) => one.id === item.id);
    if (chosen === item.id) chosen = (items[at + 1] ?? items[at - 1])?.id;
    draw();
    await refresh();
  }

  function choose(item) {
    chosen = item?.id ?? chosen;
    draw();
    root.querySelector(".chosen")?.scrollIntoView({ block: "nearest" });
  }

  function row(item) {
    const actions = h("div", { class: "actions" });
    const correct = () =>
      editor(actions, item.error ? "" : spelt(item.output), async (text) =>
        grade(item, { expected: parsed(text, agent) }),
      );
    show(
      actions,
      !item.error && button("Right", () => grade(item, { reward: 1 }), { key: "y", tone: "primary" }),
      button("Wrong", () => grade(item, { reward: 0 }), { key: "n" }),
      item.choices.map((expected, n) => button(worded(expected), () => grade(item, { expected }), { key: `${n + 1}` })),
      button("Correct…", correct, { key: "e" }),
      button("Why?", () => trace(agent, item.id), { key: "w", tone: "quiet" }),
    );
    const sureness = item.error ? pill("no answer", "bad") : pill(`${percent(item.confidence)} sure`, item.unsure ? "warn" : "");
    const isChosen = item.id === chosen;
    return h(
      "li",
      { class: isChosen ? "chosen" : "other", onclick: isChosen ? null : () => choose(item) },
      h("div", { class: "heading" }, h("p", {}, item.input), sureness),
      h("p", { class: "answer" }, item.error ?? worded(item.output)),
      isChosen && actions,
    );
  }

  function draw() {
    items = items.filter((item) => !graded.has(item.id));
    if (!items.some((item) => item.id === chosen)) chosen = items[0]?.id;
    const help = h("p", { class: "soft keys" }, "The least sure come first. ", h("kbd", {}, "j"), " and ", h("kbd", {}, "k"), " move.");
    show(root, items.length ? [h("ul", { class: "card list" }, items.map(row)), help] : empty("Nothing to review."));
  }

  document.onkeydown = (event) => {
    const typing = event.target.closest("form") || $("trace").open;
    if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
    const step = { j: 1, k: -1 }[event.key];
    const pressed = root.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key)}"]`);
    if (step) choose(items[items.findIndex((item) => item.id === chosen) + step]);
    else if (pressed && !event.repeat) pressed.click();
    else return;
    event.preventDefault();
  };

  return {
    async update() {
      items = await get(agent, "inbox");
      if (!root.querySelector("form")) draw();
    },
  };
}
