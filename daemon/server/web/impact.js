// What became of a new note, and what it changes in past answers.

import { post } from "./api.js";
import { button, fault, h, show, soft, table } from "./dom.js";
import { worded } from "./words.js";

// `route` is "try_note" with a memory's id, or "try_comment" with a task's.
export async function impact(place, agent, route, id, changed = () => {}) {
  show(place, soft("Trying it on past answers…"));
  let report;
  try {
    report = await post(agent, route, { id });
  } catch (error) {
    return show(place, fault(error.message));
  }
  if (!report) return show(place);
  const cell = (answer) => (answer == null ? "No answer" : worded(answer));
  const rows = report.changes.map((one) => [one.input, cell(one.before), cell(one.after), one.verified ? "Your verified answer" : ""]);
  const retire = button("Retire it", async () => {
    await post(agent, "memory", { id: report.id, action: "retire" });
    show(place, soft("Retired."));
    changed();
  }, "quiet");
  return show(
    place,
    h("p", { class: report.contradicted ? "impact warn" : "impact", role: "status" }, report.summary),
    rows.length > 0 && [table("Answers that it changes", ["Task", "Was", "Becomes", "Goes against"], rows), retire],
  );
}
