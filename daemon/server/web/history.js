// Every task, graded or not. The list changes only when the owner asks.

import { answerRow } from "./answer.js";
import { get } from "./api.js";
import { button, h, options, show } from "./dom.js";
import { pages } from "./pages.js";

const KINDS = [["asked", "All answers"], ["graded", "Graded"], ["ungraded", "Not graded"], ["imported", "Uploaded examples"]];

export function history(root, agent) {
  let seen; // the agent, as of the list
  const list = pages(
    (start) => get(agent, "history", { search: search.value, only: only.value, start, until: seen.events }),
    (task) => answerRow(agent, task),
    () => (search.value.trim() ? "No task has all of these words." : "There is no such task yet."),
  );
  const search = h("input", { type: "search", placeholder: "Any words, or an id", "aria-label": "Search", oninput: find });
  const only = h("select", { "aria-label": "Which tasks", onchange: find }, options(KINDS));
  const newer = button("Show new tasks", async () => {
    catchUp();
    await list.load(0);
    search.focus();
  }, "primary newer");
  show(root, h("div", { class: "toolbar" }, search, only), list.node, newer);

  function catchUp() {
    seen = agent;
    newer.hidden = true;
  }

  function find() {
    catchUp();
    list.search();
  }

  return async (now, entered) => {
    agent = now;
    newer.hidden = !seen || agent.tasks === seen.tasks;
    if (seen && (!entered || list.isEdited())) return;
    catchUp();
    await list.load(0);
  };
}
