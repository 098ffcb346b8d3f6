// The first rows of a SQL query's result.

import { get } from "./api.js";
import { fault, h, show, table } from "./dom.js";
import { count, spelt } from "./words.js";

export function result({ columns, rows, more, error }) {
  if (error) return fault(`The query failed: ${error}`);
  const cell = (value) => (value === null ? h("span", { class: "soft" }, "NULL") : spelt(value));
  const size = more ? `The first ${rows.length} rows; there are more.` : `${count(rows.length, "row")}.`;
  return [table("The query's result", columns, rows.map((row) => row.map(cell))), h("small", {}, size)];
}

// Runs a task's query once it comes near the screen.
export function resultOf(agent, id, which = {}) {
  const place = h("div", { class: "result" }, h("small", {}, "Running the query…"));
  const watcher = new IntersectionObserver(
    async (seen) => {
      if (!seen.some((one) => one.isIntersecting)) return;
      watcher.disconnect();
      show(place, result(await get(agent, "result", { id, ...which }).catch((error) => ({ error: error.message }))));
    },
    { rootMargin: "100% 0px" },
  );
  watcher.observe(place);
  return place;
}
