// One memory, with where it came from.

import { h, passage, pill } from "./dom.js";
import { count, when, worded } from "./words.js";

export const LEVELS = { trajectory: "Example", rule: "Rule", tip: "Tip", skill: "Skill", tool: "Learnt tool" };
const ORIGINS = {
  corrected: "Your correction",
  approved: "You marked it right",
  imported: "Uploaded",
  invented: "From its own practice",
  upstream: "From upstream, unverified",
  commented: "Your comment",
  added: "You added it",
  written: "It wrote this itself",
};
const STATES = {
  replaced: "Since replaced",
  retired: "Retired",
  merged: "Merged into another",
  archived: "Learnt by training",
  stale: "No longer fits the config",
  "too long": "Too long to use",
};

export function memoryCard(memory) {
  const { origin, state, replays } = memory;
  const aside = (lead, text) => h("div", { class: "soft" }, passage(`${lead} ${text}`));
  const tested = replays > 0 && `· in ${count(replays, "test")} it fixed ${memory.fixed} and broke ${memory.broke}`;
  return [
    passage(memory.text, "input"),
    memory.rule && memory.rule !== memory.text && passage(memory.rule, "answer"),
    memory.answer != null && passage(worded(memory.answer), "answer"),
    origin.instead_of != null && aside("In place of:", worded(origin.instead_of)),
    origin.on && aside("On the task:", origin.on),
    h(
      "small",
      { class: "marks" },
      pill(ORIGINS[origin.how], ["corrected", "commented"].includes(origin.how) ? "good" : ""),
      h("span", {}, `${when(origin.at)} · ${LEVELS[memory.rule ? "rule" : memory.level]} ${memory.id} `, tested),
      memory.pinned && pill("Pinned", "good"),
      state !== "live" && pill(STATES[state] ?? state, "warn"),
    ),
  ];
}
