import { get } from "./api.js";
import { $, button, h, percent, show, worded } from "./dom.js";
import { memoryCard } from "./memories.js";

const ROUTES = {
  remembered: "It was taught this very input.",
  tool: "A learnt tool gave the answer.",
  voted: "Its neighbours agreed, so the model did not run.",
  brief: "The model answered a short prompt.",
  full: "The model answered, with memories in view.",
};

export async function trace(agent, id) {
  const why = await get(agent, "why", { id });
  const part = (title, rows) => rows.length > 0 && [h("h3", {}, title), h("ul", { class: "card list" }, rows)];
  const step = (one) => h("li", {}, h("p", { class: "answer" }, worded({ name: one.tool, arguments: one.arguments })), h("p", {}, one.result));
  const weights = why.adapter ? `Adapter ${why.adapter.adapter}, trained on ${why.adapter.tasks} tasks.` : "No adapter.";
  show(
    $("trace"),
    h("div", { class: "heading" }, h("h2", {}, why.input), button("Close", () => $("trace").close())),
    h("p", { class: "answer" }, why.error ?? worded(why.output)),
    h("p", { class: "soft" }, `${ROUTES[why.route]} ${percent(why.confidence)} sure. ${weights}`),
    part("Steps", [...why.steps, ...why.rounds].map(step)),
    part("Memories behind it", why.memories.map((memory) => h("li", {}, memoryCard(memory)))),
    h("p", { class: "soft" }, `${why.passed_over.length} more were recalled, and passed over.`),
  ).showModal();
}
