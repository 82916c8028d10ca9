import * as panels from "./panels.js";
import { make, show } from "./parts.js";
import { span } from "./units.js";

const REFRESH_MS = 2000;
const PATIENCE_MS = 5000;
const SECTIONS = ["about", "verdict", "figures", "nodes", "tiers", "estimate", "calls", "cluster", "clients", "tenants"];

let overview = null;
let chosen = 0;

function drawCharts() {
  const buttons = overview.history.map((history, i) => {
    const button = make("button", span(history.span_seconds));
    button.setAttribute("aria-pressed", i === chosen);
    button.onclick = () => {
      chosen = i;
      drawCharts();
      document.querySelector("#spans [aria-pressed=true]").focus();
    };
    return button;
  });
  show("spans", buttons);
  show("hit-chart", panels.hitChart(overview.history[chosen]));
  show("byte-chart", panels.byteChart(overview.history[chosen]));
}

function showProblem(text) {
  document.getElementById("offline").hidden = text === "";
  document.querySelector("main").classList.toggle("stale", text !== "");
  show("offline", text);
}

async function load() {
  // Not a relative address: fetch() refuses those on a page that was opened with a password in its own.
  const address = new URL("api/overview", location.origin + location.pathname);
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(`status ${response.status}`);
  return response.json();
}

async function refresh() {
  try {
    overview = await load();
  } catch (error) {
    return showProblem(`kvtier does not answer (${error.message}). What is shown is old; still trying.`);
  }
  showProblem("");
  for (const name of SECTIONS) show(name, panels[name](overview));
  // Redrawing would take the values from under the pointer.
  if (!document.querySelector(".plot:hover .cursor")) drawCharts();
}

while (true) {
  if (!document.hidden || !overview) await refresh().catch(reportError);
  await new Promise((resume) => setTimeout(resume, REFRESH_MS));
}
