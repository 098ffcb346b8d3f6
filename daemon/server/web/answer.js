// One task with its answer, and the buttons that grade it.

import { changed, get, post } from "./api.js";
import { correction } from "./correction.js";
import { actions, button, fault, h, keep, passage, pill, show } from "./dom.js";
import { impact } from "./impact.js";
import { resultOf } from "./result.js";
import { trace } from "./trace.js";
import { percent, when, worded } from "./words.js";

// Right and Wrong show as their pressed buttons, so that a grade moves nothing.
const VERDICTS = { "half right": "Half right", corrected: "Corrected" };

function marks(task) {
  if (task.waiting) return pill("Waiting");
  if (!task.route) return pill("Uploaded");
  if (task.route === "upstream") return pill("Upstream");
  if (task.repeats_upstream) return pill("Upstream’s earlier answer");
  if (task.route === "rule") return pill("Your rule", "good");
  if (task.route === "remembered") return pill("Remembered", "good");
  if (task.error) return null;
  if (task.confidence != null) return pill(`${percent(task.confidence)} likely right`, task.unsure ? "warn" : "");
  return task.unsure && pill("Unsure", "warn");
}

function said(agent, task) {
  if (task.error) return fault(`No answer: ${task.error}`);
  return task.output != null && [passage(worded(task.output), "answer"), task.has_rows && resultOf(agent, task.id)];
}

function taught(agent, { id, route, expected, verdict, comment, taught_since, has_rows }) {
  const answer = (lead, value) => h("div", { class: "taught" }, lead && h("small", {}, lead), passage(worded(value), "answer"));
  return [
    expected != null && (!route || verdict === "corrected") && [
      answer(verdict === "corrected" && "The right answer", expected),
      has_rows && resultOf(agent, id, { expected: true }),
    ],
    taught_since != null && answer("You have since taught, for the same input", taught_since),
    comment && h("div", { class: "taught" }, h("small", {}, "Your tip"), passage(comment)),
  ];
}

// The row stays in its place when it is graded, and then sends the event "graded".
export function answerRow(agent, task) {
  const [lesson, verdict, editing] = [h("div", { class: "stack tight" }), h("span"), h("div", { class: "editing" })];
  const tried = h("div", { class: "stack tight" });
  const right = button("Right", () => grade({ reward: 1 }), "right");
  const wrong = button("Wrong", () => grade({ reward: 0 }), "wrong");
  const correct = button("Correct…", edit, "correct");
  const why = button("Why?", () => trace(agent, task.id), "link why");
  const undo = button("Undo", withdraw, "quiet undo");
  const buttons = actions(right, wrong, correct, undo);
  const row = h(
    "li",
    { tabindex: -1 },
    task.earlier.map(([asked]) => h("div", { class: "soft" }, passage(`After: ${asked}`))),
    passage(task.input, "input"),
    said(agent, task),
    lesson,
    tried,
    h("small", { class: "marks" }, when(task.at), marks(task), task.fallback && pill("Fallback: upstream unavailable", "warn"), verdict, why),
    buttons,
    editing,
  );

  function draw(now) {
    task = now;
    const { expected, comment, taught_since } = task;
    keep(lesson, [task.verdict === "corrected", expected, comment, taught_since], () => taught(agent, task));
    show(verdict, VERDICTS[task.verdict] && pill(VERDICTS[task.verdict], "warn"));
    right.hidden = task.output == null || taught_since != null;
    wrong.hidden = task.output == null;
    why.hidden = !task.route;
    undo.hidden = !task.graded_at;
    right.ariaPressed = task.verdict === "right";
    wrong.ariaPressed = task.verdict === "wrong";
    row.classList.toggle("graded", !undo.hidden);
  }

  async function grade(feedback) {
    draw(await post(agent, "grade", { id: task.id, ...feedback }));
    if (editing.firstChild) close();
    if (feedback.comment) impact(tried, agent, "try_comment", task.id);
    row.dispatchEvent(new Event("graded", { bubbles: true }));
    changed();
  }

  async function withdraw() {
    draw(await post(agent, "undo", { id: task.id }));
    show(tried);
    row.focus();
    changed();
  }

  function close() {
    show(editing);
    buttons.hidden = false;
    correct.focus();
  }

  async function edit() {
    const shape = await get(agent, "form", { id: task.id });
    buttons.hidden = true;
    correction(editing, agent, shape, { save: grade, cancel: close });
  }

  draw(task);
  return row;
}
