// Each panel, from the answer to api/overview. `stats` counts from the start, and `recent` over the
// last five minutes.

import { chart } from "./chart.js";
import { bar, card, empty, facts, heading, latencies, make, note, pill, table } from "./parts.js";
import { bytes, count, hitRatio, percent, rate, span, sum } from "./units.js";

const LEVELS = { good: "Healthy", idle: "Idle", warn: "Needs a look", bad: "Needs attention" };
const TONES = new Map([
  ["ready", "good"], ["joined", "good"], ["recovering", "tip"], ["joining", "tip"], ["draining", "warn"],
  ["degraded", "bad"], ["skipped", "bad"], ["alone", "bad"],
]);
const MAX_FINDINGS = 6;

const toneOf = (state) => TONES.get(state) ?? "idle";
const lately = (recent) => `last ${span(Math.max(recent.uptime_seconds, 1))}`.replaceAll(" ", "\u00a0");
const fill = (used, capacity) => (capacity > 0 ? `${bytes(used)} of ${bytes(capacity)}` : bytes(used));
const withCode = (text) => text.split("`").map((part, i) => (i % 2 === 1 ? make("code", part) : part));

export function about({ stats, master }) {
  const parts = master
    ? ["Master", `${master.nodes.length} ${master.nodes.length === 1 ? "node" : "nodes"}`]
    : [stats.cluster?.node_id, `process ${stats.owner_pid}`, `up ${span(stats.uptime_seconds)}`];
  return [...parts, `version ${stats.version}`].filter(Boolean).join(" · ");
}

export function verdict({ verdict: { level, headline, findings }, recent }) {
  const item = (finding) => make(`li.${finding.level}`, make("p", finding.problem), make("p.soft", withCode(finding.advice)));
  const more = findings.length - MAX_FINDINGS;
  return make(
    `div.card.verdict.${level}`,
    make("div.heading", pill(level, LEVELS[level]), note(lately(recent))),
    make("h2", headline),
    findings.length > 0 && make("ul.findings", findings.slice(0, MAX_FINDINGS).map(item), more > 0 && make("li.idle.soft", `And ${more} more.`)),
    findings.length === 0 && make("p.soft", level === "idle" ? "Nothing is wrong. Figures appear as engines use the cache." : "Nothing is wrong, and there is nothing to change."),
  );
}

export function figures({ stats, recent, history }) {
  const last = history[0].points.slice(-5);
  const now = (field) => rate(sum(last, field) / sum(last, "seconds"));
  const fullest = stats.tiers.reduce((a, b) => (b.used_bytes > a.used_bytes ? b : a), stats.tiers[0]);
  const figure = (name, value, detail) => make("div.card.figure", make("span.soft", name), make("strong", value), make("small.soft", detail));
  return [
    figure("Prefix hit ratio", percent(hitRatio(recent)), `of ${count(recent.lookup_keys)} blocks, ${lately(recent)}`),
    figure("Reading", now("read_bytes"), `${bytes(stats.read_bytes)} since the start`),
    figure("Writing", now("written_bytes"), `${bytes(stats.written_bytes)} since the start`),
    figure("Stored", bytes(fullest?.used_bytes), fullest ? `${count(fullest.blocks)} blocks in ${fullest.name}` : "no tiers"),
  ];
}

export const hitChart = (history) =>
  chart({
    title: "Prefix hit ratio",
    history,
    lines: [{ name: "Hits", tone: "good", of: hitRatio }],
    top: 1,
    format: percent,
    whenEmpty: sum(history.points, "lookup_keys") === 0 && "No lookups in this time",
  });

export function byteChart(history) {
  const lines = [
    { name: "Read", tone: "first", of: (point) => point.read_bytes / point.seconds },
    { name: "Written", tone: "second", of: (point) => point.written_bytes / point.seconds },
  ];
  const peak = Math.max(0, ...lines.flatMap(({ of }) => history.points.map(of)).filter(Number.isFinite));
  const top = peak > 0 ? 2 ** Math.ceil(Math.log2(peak)) : 2 ** 30;
  return chart({ title: "Throughput", history, lines, top, format: rate, whenEmpty: peak === 0 && "No gets or puts in this time" });
}

function tier(total, recent, allHits) {
  const tone = toneOf(total.state);
  const top = [
    make("div.heading", make("h3", total.name), pill(tone, total.state)),
    make("p.soft", [total.type, total.access].filter(Boolean).join(" · ")),
    total.reason !== "" && make(`p.reason.${tone}`, total.reason),
  ];
  if (total.access === "" && total.blocks === 0) return make("div.card.tier", top, empty("It holds nothing, and is offered nothing."));
  const share = total.used_bytes / total.capacity_bytes;
  return make(
    "div.card.tier",
    top,
    make("div.fill", make("span", fill(total.used_bytes, total.capacity_bytes)), make("span.soft", total.capacity_bytes > 0 ? percent(share) : "no limit")),
    bar("first", total.capacity_bytes > 0 && share),
    facts({
      "Share of hits": percent(recent.hits / allHits),
      Read: bytes(recent.read_bytes),
      Written: bytes(Math.max(recent.written_bytes, recent.device_written_bytes)),
      Evictions: count(recent.evictions),
      "Corrupt, errors": `${count(recent.corrupt)}, ${count(recent.io_errors)}`,
      Queued: count(total.queue_depth),
    }),
    latencies(["Read", "first", recent.read_latency], ["Write", "second", recent.write_latency]),
  );
}

export function tiers({ stats, recent, master }) {
  const allHits = sum(recent.tiers, "hits");
  const cards = stats.tiers.map((total, i) => tier(total, recent.tiers[i], allHits));
  const aside = note(`${master ? "all nodes together" : "nearest first"}, ${lately(recent)}`);
  return cards.length > 0 && [heading("Tiers", aside), make("div.grid", cards)];
}

export function estimate({ recent, master }) {
  const title = "With another capacity";
  const own = recent.estimates.find((size) => size.capacity_percent === 100);
  if (!own) return card(title, null, empty(`An estimate needs ${master ? "nodes with telemetry, and " : ""}a capacity on every tier.`));
  if (own.lookup_keys === 0) return card(title, null, empty("An estimate appears after some puts and lookups."));
  const row = (size) => {
    const ratio = hitRatio(size);
    const points = Math.round(100 * ratio) - Math.round(100 * hitRatio(own));
    const tag = size === own ? "strong" : "span";
    return [
      make(tag, { 50: "Half", 100: "Now", 200: "Twice", 400: "Four times" }[size.capacity_percent]),
      make("span.soft", bytes(size.capacity_bytes)),
      bar(size === own ? "good" : "first", ratio),
      make(tag, percent(ratio)),
      make("span.soft", size === own ? "" : `${points < 0 ? "−" : "+"}${Math.abs(points)}`),
    ];
  };
  return card(
    title,
    note(`estimated hit ratio, ${lately(recent)}`),
    make("div.sizes", recent.estimates.map(row)),
    make("p.note", `Simulated with the store's own eviction policy, on a sample of ${count(own.lookup_keys)} looked-up blocks.`),
  );
}

export function calls({ stats, recent }) {
  const reasons = Object.entries(recent.rejections).filter(([, blocks]) => blocks > 0);
  return card(
    "Calls",
    note(lately(recent)),
    latencies(["Lookup", "good", recent.lookup_latency], ["Get", "first", recent.get_latency], ["Put", "second", recent.put_latency]),
    facts({
      "Timed out": count(recent.timeouts),
      Rejected: count(recent.rejected),
      "Waiting for disk": bytes(stats.write_behind_bytes),
      ...Object.fromEntries(reasons.map(([reason, blocks]) => [`Rejected: ${reason.replace("_", " ")}`, count(blocks)])),
    }),
  );
}

const TRAFFIC = {
  "Hit ratio": (row) => percent(hitRatio(row)),
  Read: (row) => bytes(row.read_bytes),
  Written: (row) => bytes(row.written_bytes),
  Rejected: (row) => count(row.rejected),
};

export function clients({ stats, master }) {
  if (master) return null;
  const title = "Attached clients";
  if (stats.clients === 0) return card(title, null, empty("No other process has this pool open."));
  const texts = {
    Process: (client) => String(client.pid || "–"),
    ...(stats.tenants.length > 0 && { Tenant: (client) => client.tenant || "(default)" }),
    Namespace: (client) => client.name_space || "(default)",
  };
  const listed = stats.clients > stats.attached.length ? `the oldest ${stats.attached.length} of ${stats.clients}, ` : "";
  return card(title, note(`${listed}since each attached`), table(stats.attached, texts, { Attached: (client) => span(client.attached_seconds), ...TRAFFIC }));
}

export function tenants({ stats }) {
  const use = (tenant) => tenant.tiers.map((part) => make("span", `${part.name}: ${fill(part.used_bytes, part.quota_bytes)}`));
  const texts = { Tenant: (tenant) => tenant.name || "(default)", "Use of quota": use };
  return stats.tenants.length > 0 && card("Tenants", note("since the start"), table(stats.tenants, texts, TRAFFIC));
}

function membership(cluster, recent) {
  return card(
    "Cluster",
    pill(toneOf(cluster.state), cluster.state),
    cluster.reason !== "" && make(`p.reason.${toneOf(cluster.state)}`, cluster.reason),
    facts({
      Master: cluster.master,
      Nodes: cluster.silent_peers > 0 ? `${cluster.nodes}, of which ${cluster.silent_peers} silent` : String(cluster.nodes),
      "This node": `${cluster.address} (${cluster.transport})`,
      "Hits from peers": `${percent(recent.cluster.hits / recent.hits)}, ${lately(recent)}`,
      "Read from peers": bytes(cluster.read_bytes),
      "Read by peers": bytes(cluster.served_bytes),
      "Put on peers": bytes(cluster.written_bytes),
      "Put here by peers": bytes(cluster.received_bytes),
    }),
  );
}

const directory = (figures) =>
  card(
    "This master",
    note("since the start"),
    facts({
      "Entries in the directory": count(figures.locations),
      "Blocks asked for": count(figures.keys_asked),
      "Found on some node": percent(figures.keys_found / figures.keys_asked),
      "Whole lists received": count(figures.resyncs),
      "Nodes that joined": count(figures.joins),
      "Left, expired": `${count(figures.leaves)}, ${count(figures.expiries)}`,
      Calls: count(figures.calls),
      "Refused, failed": `${count(figures.calls_refused)}, ${count(figures.calls_failed)}`,
    }),
  );

export const cluster = ({ stats, recent, master }) => (master ? directory(master.figures) : stats.cluster && membership(stats.cluster, recent));

export function nodes({ recent, master }) {
  if (!master) return null;
  const texts = {
    Node: (node) => node.id,
    State: (node) => (node.silent ? pill("bad", "Silent") : node.draining ? pill("warn", "Draining") : pill(node.level, LEVELS[node.level])),
    Address: (node) => node.address,
    Tags: (node) => [...node.tags.map((tag) => tag.join("=")), ...(node.storage_only ? ["storage only"] : [])].join(", "),
  };
  const numbers = {
    Used: (node) => fill(node.used_bytes, node.capacity_bytes),
    Blocks: (node) => count(node.blocks),
    "Hit ratio": TRAFFIC["Hit ratio"],
    "From peers": (node) => bytes(node.peer_read_bytes),
    Clients: (node) => count(node.clients),
    Heard: (node) => `${span(node.silent_seconds)} ago`,
  };
  if (master.nodes.length === 0) return card("Nodes", null, empty("No nodes are listed."));
  return card("Nodes", note(lately(recent)), table(master.nodes, texts, numbers));
}
