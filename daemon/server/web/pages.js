// A list that is searched, and shown a page at a time.

import { button, empty, h, show } from "./dom.js";

const TYPING_MS = 200;

// `fetchPage(start)` gives `rows`, the `size` of a full page, and the `total` if that is known.
export function pages(fetchPage, drawRow, nothing) {
  const [list, range] = [h("div"), h("span", { class: "soft", role: "status" })];
  const turn = (by) => async () => {
    await load(start + by * size);
    list.querySelector("li")?.focus();
  };
  const [back, on] = [button("Previous", turn(-1)), button("Next", turn(1))];
  let [start, size, latest] = [0, 0, 0];
  let typing;
  back.hidden = on.hidden = true;

  async function load(from = start) {
    const mine = ++latest;
    const page = await fetchPage(from);
    if (mine !== latest) return;
    if (!page.rows.length && from) return load(0);
    [start, size] = [from, page.size];
    const end = start + page.rows.length;
    show(list, end ? h("ul", { class: "card list" }, page.rows.map(drawRow)) : empty(nothing()));
    show(range, end > 0 && `${start + 1} to ${end}${page.total ? ` of ${page.total.toLocaleString()}` : ", and there are more"}`);
    back.hidden = !start;
    on.hidden = end === page.total;
  }

  return {
    node: [list, h("div", { class: "actions pager" }, back, range, on)],
    load,
    isEdited: () => Boolean(list.querySelector("form")),
    search() {
      clearTimeout(typing);
      typing = setTimeout(() => load(0), TYPING_MS);
    },
  };
}
