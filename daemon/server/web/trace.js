// Why an answer was given, from the memories as they were then.

import { get } from "./api.js";
import { $, button, fault, h, passage, show, soft } from "./dom.js";
import { memoryCard } from "./memory.js";
import { count, when, worded } from "./words.js";

const ROUTES = {
  remembered: "It had been taught the answer to this very input.",
  tool: "A tool that it had learnt gave the answer.",
  encoder: "A small, fast model that was trained on its examples gave the answer.",
  voted: "Similar examples agreed on the answer, so the model was not asked.",
  brief: "The model answered from its training, without examples.",
  full: "The model answered.",
  upstream: "The upstream model answered.",
  rule: "A rule of yours gave the answer.",
  house: "It matched the sentence against the names in the house.",
  declined: "It made no call.",
};

function how({ route, error, row }) {
  if (row.repeats_upstream) return "It repeated the upstream model’s earlier answer to this very input.";
  return route === "upstream" && error ? "It was the upstream model’s to answer." : ROUTES[route];
}

export async function trace(agent, id) {
  const why = await get(agent, "why", { id });
  const { row, adapter, encoder, passed_over } = why;
  const part = (title, rows) => rows.length > 0 && [h("h3", {}, title), h("ul", { class: "card list" }, rows)];
  const step = (one) => h("li", {}, passage(worded({ name: one.tool, arguments: one.arguments }), "answer"), passage(one.result ?? "No result."));
  const used = { full: adapter, brief: adapter, encoder }[why.route];
  const version = used && ` It used ${used.adapter ?? used.encoder}, trained on ${count(used.tasks, "example")}.`;
  const gap = ({ of, start, end }) => {
    const text = of === "input" ? why.input : why.memories.find(({ id }) => id === of)?.text;
    const summary = `${count(end - start, "character")} of ${of === "input" ? "the task" : "an example"}`;
    return h("li", {}, h("details", {}, h("summary", {}, summary), passage([...(text ?? "")].slice(start, end).join(""))));
  };
  const verdict = row.verdict === "corrected" ? `You corrected it to ${worded(row.expected)}` : `You marked it ${row.verdict}`;
  show(
    $("trace"),
    h(
      "div",
      { class: "stack" },
      h("div", { class: "heading" }, h("h2", {}, "Why this answer"), button("Close", () => $("trace").close())),
      h("div", {}, passage(why.input, "input"), why.error ? fault(why.error) : passage(worded(why.output), "answer")),
      h("p", {}, how(why), version, why.route === "full" && !why.memories.length && " It was shown no memory."),
      why.fallback && h("p", {}, "This is a fallback: upstream was unavailable, so your error bound does not cover this answer."),
      why.out_of_scope && h("p", {}, "The input is unlike its examples, labels and tools, so it may be outside its job."),
      why.not_applied.map(({ reason }) => h("p", {}, `What you taught for this input did not apply: ${reason}`)),
      row.verdict && passage(`${verdict} (${when(row.graded_at)}).`),
      part("Tools that it ran", [...why.steps, ...why.rounds].map(step)),
      part("What it drew on, as it was then", why.memories.map((memory) => h("li", {}, memoryCard(memory)))),
      part("Left out of the prompt, for its length", why.left_out.map(gap)),
      passed_over.length > 0 && soft(`It passed over ${count(passed_over.length, "other memory", "other memories")}.`),
      h("small", {}, `Asked ${when(row.at)} · id ${id}`),
    ),
  ).showModal();
}
