// The agent's job, a field to try it, the next step, and how well it does.

import { answerRow } from "./answer.js";
import { changed, get, postPublic } from "./api.js";
import { chart } from "./chart.js";
import { address, figure, form, h, keep, labelled, passage, pill, show, soft, textarea } from "./dom.js";
import { savings } from "./savings.js";
import { count, percent } from "./words.js";

const FORMS = {
  text: "It answers in words.",
  label: "It answers with a label.",
  json: "It answers with JSON.",
  tool_call: "It answers with a call to a tool.",
  sql: "It answers with a SQL query.",
};
const NAMED = 12;

const newId = () => `page-${[...crypto.getRandomValues(new Uint32Array(3))].map((n) => n.toString(36)).join("")}`;

function job(agent, { instructions, labels, tools, acts }) {
  const names = [...labels, ...tools];
  const rest = names.length > NAMED && pill(`and ${names.length - NAMED} more`);
  return [
    h("h2", {}, `The job of ${agent.name}`),
    passage(instructions),
    h("p", { class: "soft marks" }, FORMS[agent.output], names.slice(0, NAMED).map((name) => pill(name)), rest),
    acts && soft("Its tools act for real, also on a task that you try here."),
  ];
}

function nextStep(agent, { examples, wanted }, waiting) {
  const link = (tab, text) => h("a", { href: address(agent.name, tab) }, text);
  if (agent.upstream && waiting) return ["It learns from upstream by itself. You can ", link("Review", `review ${count(waiting, "answer")}`), ": your word outranks upstream’s."];
  if (agent.upstream) return ["Send it requests, or try a task above. It learns from upstream by itself."];
  if (waiting) return [link("Review", `Review ${count(waiting, "answer")}`), ". It learns only from what you grade."];
  if (!examples) return ["Try a task above and grade the answer, or ", link("Upload", "upload a file of examples"), "."];
  if (agent.adapter) return ["Keep correcting it: each correction counts at once. ", link("Train", "Train it again"), " when many are new."];
  if (examples >= wanted) return ["It has enough examples: ", link("Train", "train it"), "."];
  const more = link("Upload", "upload more");
  return [`It already uses its ${count(examples, "example")}. Grade or `, more, `: training wants about ${wanted}.`];
}

function figures(agent, { accuracy: { right, of }, examples }) {
  const card = (name, value, note) => figure(name, value, note, "card");
  const graded = count(of, "graded answer");
  const basis = Number.isInteger(right) ? `${right} right of the last ${graded}` : `mean score of the last ${graded}`;
  return [
    card("Accuracy", of ? percent(right / of) : "–", of ? basis : "no answer is graded yet"),
    card("Examples", examples.toLocaleString(), agent.upstream ? "with upstream’s unverified answers" : "that it remembers"),
    card("Tasks", agent.tasks.toLocaleString(), agent.waiting ? `${agent.waiting} waiting` : "asked or uploaded"),
    card("Trained version", agent.adapter ?? "–", agent.adapter ? "in use" : "none is in use"),
  ];
}

export function home(root, agent) {
  const [about, tried] = [h("div", { class: "stack tight" }), h("div")];
  const [step, numbers, curve] = [h("p", { class: "card step" }), h("div", { id: "figures" }), h("section", { id: "curve", class: "card" })];
  const upstream = h("section", { id: "upstream", class: "card stack" });
  const input = textarea("", { required: true, rows: 2, placeholder: "Type what it would really be asked" });
  let attempt; // sent again with its id after a failure, so that no action runs twice

  async function ask() {
    if (attempt?.input !== input.value) attempt = { id: newId(), input: input.value };
    show(tried, h("p", { class: "card soft", role: "status" }, "Answering…"));
    try {
      const { id } = await postPublic(agent, "tasks", attempt);
      show(tried, h("ul", { class: "card list", "aria-live": "polite" }, answerRow(agent, await get(agent, "answer", { id }))));
    } catch (error) {
      show(tried);
      throw error;
    }
    if (input.value === attempt.input) input.value = "";
    attempt = null;
    changed();
  }

  const asking = form(labelled("Try a task", input), { send: ask, label: "Ask" });
  show(root, upstream, h("section", { class: "card stack" }, about, asking), tried, step, numbers, curve);

  return async (agent) => {
    const [facts, { total }] = await Promise.all([get(agent, "home"), get(agent, "inbox")]);
    keep(about, [facts.instructions, facts.labels, facts.tools, facts.acts], () => job(agent, facts));
    keep(upstream, [agent.upstream], () => agent.upstream && savings(agent.upstream));
    keep(step, [total, facts.examples, agent.adapter, !agent.upstream], () => [h("b", {}, "Next: "), nextStep(agent, facts, total)]);
    show(numbers, figures(agent, facts));
    chart(curve, facts.curve, agent.upstream);
  };
}
