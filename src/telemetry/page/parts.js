// The pieces that the page is made of. A string is only ever added as text, never parsed as markup.

import { delay, quantile } from "./units.js";

/** `spec` is a tag and its classes, as in "p.soft". Children that are null or false are left out. */
export function make(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  if (classes.length > 0) element.className = classes.join(" ");
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export function styled(element, style) {
  Object.assign(element.style, style);
  return element;
}

/** Replaces what an element holds, unless that is the same, or someone is copying from it. */
export function show(id, ...children) {
  const target = document.getElementById(id);
  const fresh = [...make("div", children).childNodes];
  const selection = getSelection();
  if (!selection.isCollapsed && target.contains(selection.anchorNode)) return;
  const old = target.childNodes;
  if (fresh.length === old.length && fresh.every((node, i) => node.isEqualNode(old[i]))) return;
  const scrolled = target.querySelector(".scroll")?.scrollLeft;
  target.replaceChildren(...fresh);
  target.querySelector(".scroll")?.scrollTo(scrolled, 0);
}

export const heading = (title, ...aside) => make("div.heading", make("h2", title), aside);
export const card = (title, aside, ...body) => make("div.card", heading(title, aside), body);
export const note = (...text) => make("span.note", text);
export const empty = (...text) => make("p.empty", text);
export const pill = (tone, text) => make(`span.pill.${tone}`, text);

export const bar = (tone, ratio) =>
  make(`div.bar.${tone}`, styled(make("div"), { width: `${100 * Math.min(ratio || 0, 1)}%` }));

export const facts = (pairs) =>
  make("dl", Object.entries(pairs).map(([name, value]) => make("div", make("dt", name), make("dd", value))));

/** Both map a column's title to what gives its cell. Texts come first, and numbers after them. */
export function table(rows, texts, numbers) {
  const line = (tag, cell) =>
    make(
      "tr",
      Object.entries(texts).map((column) => make(`${tag}.text`, cell(...column, true))),
      Object.entries(numbers).map((column) => make(tag, cell(...column, false))),
    );
  const wrapped = (value, text) => (text && typeof value === "string" ? make("span", value) : value);
  const body = rows.map((row) => line("td", (_, of, text) => wrapped(of(row), text)));
  return make("div.scroll", make("table", make("thead", line("th", (title) => title)), make("tbody", body)));
}

/** A row for each [name, tone, Latency]: how its times are spread, and two quantiles. */
export function latencies(...rows) {
  const ends = make("small.ends", make("span", "4 µs"), make("span", "8 ms"), make("span", "17 s"));
  const row = ([name, tone, latency]) => {
    const most = Math.max(...latency.buckets);
    const column = (calls) => styled(make("i"), { height: calls > 0 ? `${8 + (92 * calls) / most}%` : "0" });
    return [
      make("span.soft", name),
      make(`div.spread.${tone}`, latency.buckets.map(column)),
      make("span", delay(quantile(latency, 0.5))),
      make("span", delay(quantile(latency, 0.99))),
    ];
  };
  return make("div.latency", make("small"), ends, make("small", "p50"), make("small", "p99"), rows.map(row));
}
