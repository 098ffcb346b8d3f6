// The learning curve.

import { h, show, soft, svg } from "./dom.js";
import { count, percent } from "./words.js";

const HEIGHT = 220;
const [LEFT, RIGHT, TOP, BOTTOM] = [44, 8, 22, 24];

export function chart(card, { points, swaps, graded, window }, upstream) {
  const key = (series, text) => h("span", { class: `key ${series}` }, text);
  const legend = h("span", { class: "legend" }, key("agent", "its answers"), key("baseline", "copying similar examples"));
  const heading = h("div", { class: "heading" }, h("h2", {}, "Learning curve"), points[1] && legend);
  if (!points[1]) return show(card, heading, soft("Grade a few answers, and the curve appears here."));
  const width = show(card, heading).firstChild.clientWidth;
  const first = points[0].at;
  const x = (at) => LEFT + ((width - LEFT - RIGHT) * (Math.max(at, first) - first)) / (graded - first);
  const y = (share) => TOP + (HEIGHT - TOP - BOTTOM) * (1 - share);
  const line = (series) => points.map((p, n) => `${n ? "L" : "M"}${x(p.at)} ${y(p[series])}`).join("");
  const label = (text, at, level, anchor) => svg("text", { x: at, y: level, "text-anchor": anchor }, text);
  const summary = `The share of right answers, over ${count(graded, "graded answer")}`;
  const plot = svg(
    "svg",
    { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": summary },
    [0, 0.25, 0.5, 0.75, 1].map((share) => [
      svg("path", { class: "grid", d: `M${LEFT} ${y(share)}H${width - RIGHT}` }),
      label(percent(share), LEFT - 8, y(share) + 4, "end"),
    ]),
    svg("path", { class: "area", d: `${line("agent")}V${y(0)}H${x(first)}Z` }),
    swaps.map(({ at, adapter }, n) => [
      svg("path", { class: "swap", d: `M${x(at)} ${TOP - 4}V${y(0)}` }),
      x(swaps[n + 1]?.at ?? Infinity) - x(at) > 30 && label(adapter ?? "none", Math.min(x(at), width - 16), TOP - 9, "middle"),
    ]),
    svg("path", { class: "baseline", d: line("baseline") }),
    svg("path", { class: "agent", d: line("agent") }),
    label("older", LEFT, HEIGHT - 4, "start"),
    label("newer", width - RIGHT, HEIGHT - 4, "end"),
  );
  card.append(plot, h("small", {}, `${summary}. Each point averages up to ${window} of them.`, upstream && " Upstream’s answers count if you graded them."));
}
