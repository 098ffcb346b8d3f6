// The answers that wait for a grade. New ones join at the end, so nothing moves under the owner's hand.

import { answerRow } from "./answer.js";
import { get } from "./api.js";
import { address, empty, h, keep, show } from "./dom.js";
import { count } from "./words.js";

const KEYS = { y: ".right", n: ".wrong", e: ".correct", w: ".why" };
const MOST = 50;

export function review(root, agent) {
  const [summary, list] = [h("span"), h("ul", { class: "card list" })];
  const key = (name, does) => [h("kbd", {}, name), ` ${does} `];
  const help = [key("j", "next"), key("k", "back"), key("y", "right"), key("n", "wrong"), key("e", "correct"), key("w", "why"), key("u", "undo")];
  const none = empty("No answer waits for a grade. ", h("a", { href: address(agent.name, "Home") }, "Try a task"), ".");
  const shown = new Map(); // the task of each row
  const graded = []; // rows, for Undo by key
  let chosen, byKey;
  none.hidden = true;
  show(root, h("p", { class: "soft heading" }, summary, h("span", { class: "keys" }, help)), list, none);

  function choose(row) {
    chosen?.classList.remove("chosen");
    (chosen = row)?.classList.add("chosen");
  }

  list.addEventListener("focusin", (event) => choose(event.target.closest(".list > li")));
  list.addEventListener("pointerdown", () => (byKey = false));
  list.addEventListener("graded", ({ target }) => {
    graded.push(target);
    if (byKey) target.nextElementSibling?.focus();
  });

  addEventListener("keydown", (event) => {
    const busy = event.target.closest("form") || document.querySelector("dialog[open]");
    if (!root.isConnected || !chosen || busy || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "j") (chosen.nextElementSibling ?? chosen).focus();
    else if (event.key === "k") (chosen.previousElementSibling ?? chosen).focus();
    else if (event.repeat) return;
    else if (event.key === "u") (chosen.matches(".graded") ? chosen : graded.pop())?.querySelector(".undo").click();
    else if (Object.hasOwn(KEYS, event.key)) chosen.querySelector(`:not([hidden]) > ${KEYS[event.key]}:not([hidden])`)?.click();
    else return;
    byKey = true;
    event.preventDefault();
  });

  function drop(row) {
    row.remove();
    shown.delete(row);
  }

  return async (agent, entered) => {
    const { total, rows } = await get(agent, "inbox");
    const waiting = new Set(rows.map((task) => task.key));
    for (const [row, task] of shown) {
      const gone = total === rows.length && !waiting.has(task.key);
      const inUse = row.matches(".graded, :focus-within, :has([aria-expanded=true], [aria-busy])");
      if (!row.querySelector("form") && (entered || (gone && !inUse))) drop(row);
    }
    const open = [...shown].filter(([row]) => !row.matches(".graded")).map(([, task]) => task.key);
    const ids = [...shown.values()].map((task) => task.id);
    const fresh = rows.filter((task) => !open.includes(task.key) && !ids.includes(task.id));
    for (const task of fresh.slice(0, Math.max(MOST - open.length, 0))) shown.set(list.appendChild(answerRow(agent, task)), task);
    if (!shown.has(chosen)) choose(list.querySelector(":scope > :not(.graded)"));
    else if (byKey && chosen.matches(".graded:focus") && fresh.length) chosen.nextElementSibling?.focus();
    keep(summary, total, () => `${count(total, "answer")} to grade`);
    none.hidden = total > 0;
  };
}
