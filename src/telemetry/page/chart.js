// Lines over time. The drawing stretches with its box, and the labels around it do not.

import { card, empty, make, styled } from "./parts.js";

const SIZE = 1000;

function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** A time with no value is a gap, and not a zero. */
function runsOf(places) {
  const runs = [[]];
  for (const place of places) Number.isFinite(place[1]) ? runs.at(-1).push(place) : runs.push([]);
  return runs.filter((run) => run.length > 0);
}

function trace(tone, places) {
  const runs = runsOf(places);
  const line = (run) => `M${run[0]}L${run.join("L")}`;
  const area = (run) => `${line(run)}V${SIZE}H${run[0][0]}Z`;
  return [
    shape("path", { class: `area ${tone}`, d: runs.map(area).join("") }),
    shape("path", { class: `line ${tone}`, d: runs.map(line).join("") }),
  ];
}

function clock(ageSeconds, withSeconds) {
  const time = new Date(Date.now() - 1000 * ageSeconds);
  return time.toLocaleTimeString([], { hourCycle: "h23", timeStyle: withSeconds ? "medium" : "short" });
}

function followPointer(plot, points, across, describe) {
  const leave = () => plot.querySelector(".cursor")?.remove();
  plot.onpointerleave = leave;
  plot.onpointermove = ({ clientX }) => {
    const box = plot.getBoundingClientRect();
    const distance = (point) => Math.abs(across(point) - (clientX - box.left) / box.width);
    const nearest = points.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    const cursor = make(across(nearest) > 0.6 ? "div.cursor.late" : "div.cursor", make("p", describe(nearest)));
    leave();
    plot.append(styled(cursor, { left: `${100 * across(nearest)}%` }));
  };
}

/** Each of `lines` has a `name`, a `tone`, and `of`, which gives its value at a point. */
export function chart({ title, history, lines, top, format, whenEmpty }) {
  const { points } = history;
  // A young pool's history is stretched, so that it is more than a sliver at the right.
  const seconds = Math.min(history.span_seconds, Math.max(points[0]?.age_seconds ?? 0, history.span_seconds / 5));
  const across = (point) => Math.max(1 - point.age_seconds / seconds, 0);
  const svg = shape("svg", { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", role: "img", "aria-label": title });
  svg.append(shape("path", { class: "rules", d: [0, SIZE / 2, SIZE].map((y) => `M0,${y}H${SIZE}`).join("") }));
  const plot = make("div.plot", svg);
  if (whenEmpty) {
    plot.append(empty(whenEmpty));
  } else {
    for (const { tone, of } of lines) {
      const place = (point) => [across(point), 1 - of(point) / top].map((share) => Math.round(SIZE * share));
      svg.append(...trace(tone, points.map(place)));
    }
    followPointer(plot, points, across, (point) =>
      [clock(point.age_seconds, true), ...lines.map(({ name, of }) => `${name}: ${format(of(point))}`)].join("\n"),
    );
  }
  const keys = make("div", lines.map(({ name, tone }) => make(`span.key.${tone}`, name)));
  const levels = make("div.levels", [top, top / 2, 0].map((value) => make("span", format(value))));
  const times = [seconds, seconds / 2].map((age) => clock(age, seconds < 600));
  const axis = make("div.times", [...times, "now"].map((time) => make("span", time)));
  return card(title, lines.length > 1 && keys, make("div.chart", levels, plot, axis));
}
