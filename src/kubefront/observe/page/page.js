// Draws status.json. Strings only ever become text nodes.

import { Chart } from "./charts.js";

const REFRESH_MS = 2000;
const MAX_ROWS = 50;
const TONES = { ready: "good", live: "good", unknown: "warn", starting: "warn", unready: "warn" };

const byId = (id) => document.getElementById(id);
const sum = (items, read) => items.reduce((total, item) => total + read(item), 0);

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.flat().filter((child) => child !== null));
  return node;
}

const muted = (text) => element("span", "muted", text);
const state = (word) => element("span", `state ${TONES[word] ?? "bad"}`, word);
const count = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });
const percent = (part, whole) => (whole ? `${count((100 * part) / whole)}%` : "–");

function duration(seconds) {
  if (seconds === null) return "–";
  const units = [[86400, "d"], [3600, "h"], [120, "min", 60], [1, "s"]];
  const [from, name, size = from] = units.find(([from]) => seconds >= from) ?? [0.001, "ms"];
  return `${count(seconds / size)} ${name}`;
}

function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, value)) / 10));
  return `${count(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function withBar(text, share) {
  const fill = element("span");
  fill.style.width = `${100 * (share || 0)}%`;
  return [text, element("span", "bar", fill)];
}

// `texts` and `numbers` map a column's title to a function of the row.
function table(rows, texts, numbers = {}) {
  const columns = [...Object.entries(texts), ...Object.entries(numbers).map((column) => [...column, "number"])];
  const head = element("tr", "", columns.map(([title, , kind]) => element("th", kind, title)));
  const body = rows
    .slice(0, MAX_ROWS)
    .map((row) => element("tr", "", columns.map(([, cell, kind]) => element("td", kind, cell(row)))));
  const more = rows.length > MAX_ROWS ? element("p", "muted", `and ${rows.length - MAX_ROWS} more`) : null;
  return element("div", "scroll", element("table", "", element("thead", "", head), element("tbody", "", body)), more);
}

const health = (server) => [state(server.health), server.reason ? muted(` ${server.reason}`) : null];

function partlyServed({ partial, servers }) {
  if (!partial?.length) return [];
  const versions = new Map(servers.map((server) => [server.url, server.version]));
  const name = (url) => `${url} (${versions.get(url)})`;
  const groups = new Map();
  for (const { resource, servers: urls } of partial) {
    const who = urls.map(name).join(", ");
    groups.set(who, [...(groups.get(who) ?? []), resource]);
  }
  return [
    element("h3", "", "Resources that only some servers have"),
    table([...groups], { "Served by": ([who]) => who, Resources: ([, resources]) => resources.join(", ") }),
  ];
}

function staleApis({ peers, discovery }) {
  const stale = discovery?.stale ?? peers?.stale ?? [];
  if (!stale.length) return [];
  const extension = (api) => discovery?.extensions?.find((each) => each.api === api) ?? {};
  return [
    element("h3", "", "Stale APIs"),
    table(stale, {
      API: (api) => api,
      Service: (api) => extension(api).service ?? "",
      State: (api) => health({ health: "stale", reason: extension(api).reason }),
    }),
  ];
}

function cachedKinds(cache) {
  if (!cache) return [];
  const about = muted(`${cache.consistency}, ${bytes(cache.bytes)} of ${bytes(cache.maxBytes)}`);
  const hitRate = ({ hits, misses }) => withBar(percent(hits, hits + misses), hits / (hits + misses));
  const kinds = table(
    cache.kinds,
    { Kind: (kind) => kind.resource, State: (kind) => state(kind.live ? "live" : "behind") },
    {
      Objects: (kind) => count(kind.objects),
      Size: (kind) => bytes(kind.bytes),
      Watchers: (kind) => count(kind.watchers),
      Reads: (kind) => count(kind.hits + kind.misses),
      "Hit rate": hitRate,
    },
  );
  return [element("h3", "", "Cache", about), cache.kinds.length ? kinds : element("p", "muted", "Nothing is held yet.")];
}

function clusterCard([name, cluster]) {
  const servers = table(cluster.peers?.servers ?? [], {
    Server: (server) => server.url,
    Version: (server) => server.version || "–",
    Health: health,
  });
  const parts = [partlyServed(cluster.peers ?? {}), staleApis(cluster), cachedKinds(cluster.cache)];
  return element("section", "card", element("h2", "", name, muted("cluster")), servers, ...parts);
}

function shardsCard({ shards, problem }) {
  const rows = table(
    shards,
    { Shard: (shard) => shard.name, Address: (shard) => shard.url, Health: health },
    { "Logical clusters": (shard) => count(shard.clusters), Workspaces: (shard) => count(shard.workspaces) },
  );
  const root = problem ? element("p", "", state("root shard"), ` ${problem}`) : null;
  return element("section", "card", element("h2", "", "kcp", muted("shards")), root, rows);
}

function callersCard(callers) {
  const title = element("h2", "", "Costliest callers", muted("by time spent answering them, last 5 minutes"));
  if (!callers.length) return [title, element("p", "muted", "No requests yet.")];
  const numbers = {
    Requests: (caller) => count(caller.requests),
    Refused: (caller) => count(caller.refused),
    Sent: (caller) => bytes(caller.bytes),
    Time: (caller) => withBar(duration(caller.seconds), caller.seconds / callers[0].seconds),
  };
  return [title, table(callers, { User: (caller) => caller.user, Cluster: (caller) => caller.cluster }, numbers)];
}

function tiles({ activity, clusters, kcp, uptimeSeconds }) {
  const points = activity.points.slice(-Math.max(1, Math.ceil(Math.min(60, uptimeSeconds) / activity.step)));
  const rate = sum(points, (point) => point.rate);
  const servers = kcp?.shards ?? Object.values(clusters).flatMap((cluster) => cluster.peers?.servers ?? []);
  const kinds = Object.values(clusters).flatMap((cluster) => cluster.cache?.kinds ?? []);
  const ready = servers.filter((server) => server.health === "ready");
  const figures = [
    ["Requests a second, last minute", count(rate / points.length)],
    ["Server errors, last minute", percent(sum(points, (point) => point.errors), rate)],
    [kcp ? "Shards ready" : "Servers ready", `${ready.length} of ${servers.length}`],
    kcp
      ? ["Logical clusters", count(sum(servers, (shard) => shard.clusters))]
      : ["Cache hit rate", percent(sum(kinds, (kind) => kind.hits), sum(kinds, (kind) => kind.hits + kind.misses))],
  ];
  return figures.map(([label, figure]) => element("div", "card", muted(label), element("div", "figure", figure)));
}

const rateSeries = [
  { key: "rate", label: "all", tone: "blue", filled: true },
  { key: "errors", label: "5xx", tone: "bad" },
];
const latencySeries = [
  { key: "p50", label: "median", tone: "blue" },
  { key: "p99", label: "99th percentile", tone: "orange" },
];
const charts = [
  new Chart(byId("rate"), rateSeries, count, 2),
  new Chart(byId("latency"), latencySeries, duration, 0.002),
];

function draw(status) {
  const { activity, clusters, kcp, uptimeSeconds } = status;
  byId("about").textContent = `${status.version}, up ${duration(Math.max(1, uptimeSeconds))}`;
  for (const chart of charts) chart.show(activity.points, activity.step, uptimeSeconds);
  // Redrawing would drop the text that someone is about to copy.
  if (!getSelection().isCollapsed) return;
  byId("tiles").replaceChildren(...tiles(status));
  byId("upstreams").replaceChildren(...Object.entries(clusters).map(clusterCard), ...(kcp ? [shardsCard(kcp)] : []));
  byId("callers").replaceChildren(...callersCard(activity.callers));
}

async function refresh() {
  const status = await fetch("status.json", { signal: AbortSignal.timeout(10000) })
    .then((response) => (response.ok ? response.json() : null))
    .catch(() => null);
  setTimeout(refresh, REFRESH_MS);
  if (document.body.classList.contains("stale") !== !status || !byId("connection").firstChild) {
    byId("connection").replaceChildren(state(status ? "live" : "not answering"));
  }
  document.body.classList.toggle("stale", !status);
  if (status) draw(status);
}

refresh();
