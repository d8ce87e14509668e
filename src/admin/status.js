// Polls /v1/status and draws it. Whatever comes from the gateway is set as text, never as markup.

/**
 * @typedef {{count: number, microseconds: number}} Timing
 * @typedef {{name: string, algorithm: string, rate: string, rate_by: ?string, key: string[], shadow: boolean,
 *            decisions: Record<string, number>}} Limit
 * @typedef {{limit: string, key: Record<string, string>, rate: string, bucket: string, count: number}} TopKey
 * @typedef {{url: string, up: boolean, outages: number, round_trips: Timing}} Store
 * @typedef {{uptime_ms: number, draining: boolean, connections: number, requests: Timing, upstream: Timing,
 *            store: Store, limits: Limit[], busiest: TopKey[], most_refused: TopKey[]}} Status
 * @typedef {{rate: string, count: number, remaining: number, reset: number, blocked_until: ?number,
 *            local: boolean}} Bucket
 * @typedef {{time: number, rates: number[]}} Sample One rate for each of SERIES.
 * @typedef {{end: number, span: number}} Period What the charts cover, in the gateway's milliseconds.
 */

const POLL_MS = 1000;
const PATIENCE_MS = 10000;
/** A chart widens from the first to the second as its history grows. */
const LEAST_SPAN_MS = 20000;
const MOST_SPAN_MS = 120000;
const CHARTS = 12;
const ROWS = 10;
/** @type {[number, string][]} */
const UNITS = [[86400, "days"], [3600, "h"], [60, "min"]];

/** The layers of a chart, from the bottom, and the outcomes that each adds up. */
const SERIES = [
  { style: "allowed", label: "allowed", outcomes: ["allowed"] },
  { style: "refused", label: "refused", outcomes: ["refused", "unavailable"] },
  { style: "would_refuse", label: "would refuse", outcomes: ["would_refuse"] },
  { style: "other", label: "uncounted", outcomes: ["uncounted"] },
];

let token = sessionStorage.getItem("token") ?? "";
let nextPoll = 0;
/** @type {?Status} */
let latest = null;
/** @type {Map<string, Sample[]>} */
let samplesByLimit = new Map();
let showsAllLimits = false;
/** The bucket on show. */
let chosen = { path: "", title: "" };

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id */
function field(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/**
 * @param {string} id
 * @param {string} text
 * @param {string} [className]
 */
function show(id, text, className) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
  if (className !== undefined) byId(id).className = className;
}

/** @param {number} value */
function number(value) {
  return value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });
}

/** @param {number} seconds Unix time. */
function moment(seconds) {
  const date = new Date(seconds * 1000);
  return date.toDateString() === new Date().toDateString() ? date.toLocaleTimeString() : date.toLocaleString();
}

/** @param {number} seconds */
function duration(seconds) {
  const [size, unit] = UNITS.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}

/**
 * @param {Timing} now
 * @param {Timing} before
 */
function meanTime(now, before) {
  const count = now.count - before.count;
  return count ? `${number((now.microseconds - before.microseconds) / count / 1000)} ms` : "idle";
}

/**
 * The answer's JSON. A failure throws what the gateway said, and a 401 also signs out.
 * @param {string} method
 * @param {string} path
 * @returns {Promise<unknown>}
 */
async function call(method, path) {
  const headers = { Authorization: `Bearer ${token}` };
  const response = await fetch(path, { method, headers, signal: AbortSignal.timeout(PATIENCE_MS) });
  const body = await response.json();
  if (response.status === 401) signOut("That is not the admin token.");
  if (!response.ok) throw new Error(body.detail);
  return body;
}

/** @param {Limit} limit */
function totals(limit) {
  return SERIES.map(({ outcomes }) => outcomes.reduce((sum, outcome) => sum + limit.decisions[outcome], 0));
}

/**
 * @param {Status} status
 * @param {Status} before
 */
function recordSamples(status, before) {
  const time = status.uptime_ms;
  const earlier = new Map(before.limits.map((limit) => [limit.name, totals(limit)]));
  samplesByLimit = new Map(status.limits.map((limit) => {
    const from = earlier.get(limit.name) ?? totals(limit);
    const rates = totals(limit).map((total, i) => Math.max(0, total - from[i]) * 1000 / (time - before.uptime_ms));
    const kept = (samplesByLimit.get(limit.name) ?? []).filter((sample) => sample.time >= time - MOST_SPAN_MS);
    return [limit.name, [...kept, { time, rates }]];
  }));
}

/**
 * @param {Sample} sample
 * @param {number} layers
 */
function height(sample, layers) {
  return sample.rates.slice(0, layers).reduce((sum, rate) => sum + rate, 0);
}

/**
 * The least of 1, 2, 3, 5, 10, 20... that is not below `value`, so that a chart's scale seldom changes.
 * @param {number} value
 */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 3, 5].find((step) => step * power >= value) ?? 10);
}

/**
 * @param {Sample[]} samples
 * @param {Period} period
 * @param {number} peak
 */
function chart(samples, { end, span }, peak) {
  const namespace = "http://www.w3.org/2000/svg";
  const svg = document.createElementNS(namespace, "svg");
  svg.setAttribute("viewBox", "0 0 1 1");
  svg.setAttribute("preserveAspectRatio", "none");
  svg.setAttribute("aria-hidden", "true");
  /** @param {number} layers */
  const edge = (layers) => samples.map((s) => `${1 - (end - s.time) / span},${1 - height(s, layers) / peak}`);
  SERIES.forEach(({ style }, layer) => {
    const area = document.createElementNS(namespace, "polygon");
    area.setAttribute("class", style);
    area.setAttribute("points", [...edge(layer + 1), ...edge(layer).reverse()].join(" "));
    svg.append(area);
  });
  return svg;
}

/**
 * @param {Limit} limit
 * @param {Period} period
 */
function limitCard(limit, period) {
  const samples = samplesByLimit.get(limit.name) ?? [];
  const peak = roundUp(Math.max(1, ...samples.map((sample) => height(sample, SERIES.length))));
  const counts = totals(limit);
  const legend = SERIES.flatMap(({ style, label }, i) =>
    i < 2 || counts[i] ? [make("span", style, `${number(counts[i])} ${label}`)] : []);
  const rate = limit.rate_by ? `rates by ${limit.rate_by}` : limit.rate;
  return make("article", "card",
    make("h3", "", limit.name, " ", limit.shadow ? make("span", "pill would_refuse", "shadow") : ""),
    make("div", "quiet", `${rate} for each ${limit.key.join(" + ")} · ${limit.algorithm}`),
    make("div", "quiet peak", `${number(peak)}/s`),
    chart(samples, period, peak),
    make("div", "legend", ...legend));
}

/** @param {Status} status */
function drawLimits({ limits, uptime_ms: end }) {
  const starts = [...samplesByLimit.values()].map((samples) => samples[0].time);
  const span = end - Math.min(end - LEAST_SPAN_MS, ...starts);
  /** @param {Limit} limit */
  const traffic = (limit) => totals(limit).reduce((sum, total) => sum + total);
  const busiest = new Set([...limits].sort((a, b) => traffic(b) - traffic(a)).slice(0, CHARTS));
  const shown = limits.filter((limit) => showsAllLimits || busiest.has(limit));
  byId("limits").replaceChildren(...shown.map((limit) => limitCard(limit, { end, span })));
  show("chart-span", `decisions a second, over the last ${duration(Math.round(span / 10000) * 10)}`);
  show("all-limits", showsAllLimits ? `Show the busiest ${CHARTS}` : `Show all ${limits.length} limits`);
  byId("all-limits").hidden = limits.length <= CHARTS;
}

/**
 * @param {TopKey} row
 * @param {number} highest
 */
function keyRow(row, highest) {
  const facts = Object.entries(row.key).map(([name, value]) => `${name}=${value}`).join(" ");
  const button = make("button", "", Object.values(row.key).join(" · "));
  button.title = facts;
  button.onclick = () => choose(row.limit, new URLSearchParams({ bucket: row.bucket }), facts);
  const limit = make("td", "", row.limit);
  limit.title = row.rate;
  const line = make("tr", "", make("td", "", button), limit, make("td", "", number(row.count)));
  line.style.setProperty("--share", `${100 * row.count / highest}%`);
  return line;
}

/**
 * @param {string} id
 * @param {TopKey[]} rows
 */
function drawKeys(id, rows) {
  // Rows must not be replaced between the press and the release of a click, or under the keyboard's focus.
  if (byId(id).querySelector(":active, :focus-visible")) return;
  byId(id).replaceChildren(...rows.slice(0, ROWS).map((row) => keyRow(row, rows[0].count)));
}

/**
 * @param {Status} status
 * @param {Status} before
 */
function drawTiles(status, before) {
  const { store, requests } = status;
  const elapsed = status.uptime_ms - before.uptime_ms;
  show("state", status.draining ? "draining" : "serving", status.draining ? "pill would_refuse" : "pill good");
  show("uptime", `up ${duration(status.uptime_ms / 1000)} · counting in ${store.url}`);
  show("request-rate", elapsed ? number((requests.count - before.requests.count) * 1000 / elapsed) : "…");
  show("request-total", `${number(requests.count)} since the start`);
  show("connections", number(status.connections));
  show("upstream-latency", meanTime(status.upstream, before.upstream));
  show("store-health", store.up ? "healthy" : "away", store.up ? "good" : "bad");
  const trips = meanTime(store.round_trips, before.store.round_trips);
  const outages = `${store.outages} outage${store.outages === 1 ? "" : "s"}`;
  show("store-detail", store.url === "memory" ? "in this process" : `round trip: ${trips} · ${outages}`);
}

function drawFactFields() {
  const limit = latest?.limits.find(({ name }) => name === field("lookup-limit").value);
  const facts = new Set(limit ? [...limit.key, ...(limit.rate_by ? [limit.rate_by] : [])] : []);
  byId("lookup-facts").replaceChildren(...[...facts].map((fact) =>
    make("label", "", fact, Object.assign(make("input", ""), { name: fact, autocomplete: "off" }))));
}

/** @param {?Status} status */
function lookupShape(status) {
  return JSON.stringify(status?.limits.map(({ name, key, rate_by }) => [name, key, rate_by]));
}

/** @param {Status} status */
function draw(status) {
  const before = latest && latest.uptime_ms < status.uptime_ms ? latest : null; // else it has restarted
  const reshaped = lookupShape(status) !== lookupShape(latest);
  latest = status;
  if (before) recordSamples(status, before);
  else samplesByLimit.clear();
  drawTiles(status, before ?? status);
  drawLimits(status);
  drawKeys("busiest", status.busiest);
  drawKeys("most-refused", status.most_refused);
  if (reshaped) {
    byId("lookup-limit").replaceChildren(...status.limits.map(({ name }) => new Option(name, name)));
    drawFactFields();
  }
}

/** @param {Bucket} bucket */
function drawBucket(bucket) {
  const parts = [`${number(bucket.count)} used, ${number(bucket.remaining)} left of ${bucket.rate}.`];
  if (bucket.blocked_until) parts.push(`Blocked until ${moment(bucket.blocked_until)}.`);
  else if (bucket.count) parts.push(`Full again at ${moment(bucket.reset)}.`);
  if (bucket.local) parts.push("The store is away: this is one gateway's count.");
  show("bucket-name", chosen.title);
  show("bucket-standing", parts.join(" "));
  const share = bucket.count / (bucket.count + bucket.remaining) || 0;
  byId("bucket-meter").className = bucket.remaining ? "allowed" : "refused";
  byId("bucket-meter").style.setProperty("--share", `${bucket.remaining ? 100 * share : 100}%`);
  byId("bucket").hidden = false;
  byId("bucket").scrollIntoView({ block: "nearest" });
}

/** @param {"GET" | "DELETE"} method */
async function askBucket(method) {
  const asked = chosen;
  byId("bucket").hidden = true;
  show("lookup-error", "");
  try {
    const bucket = /** @type {Bucket} */ (await call(method, asked.path));
    if (asked === chosen) drawBucket(bucket);
  } catch (error) {
    show("lookup-error", /** @type {Error} */ (error).message);
  }
}

/**
 * @param {string} limit
 * @param {URLSearchParams} query
 * @param {string} facts
 */
function choose(limit, query, facts) {
  chosen = { path: `v1/limits/${encodeURIComponent(limit)}/bucket?${query}`, title: `${limit}: ${facts}` };
  askBucket("GET");
}

/** @param {boolean} signedIn */
function showDashboard(signedIn) {
  byId("sign-in").hidden = signedIn;
  for (const id of ["dashboard", "state", "uptime", "sign-out"]) byId(id).hidden = !signedIn;
}

/** @param {string} message */
function signOut(message) {
  token = "";
  sessionStorage.removeItem("token");
  showDashboard(false);
  show("sign-in-error", message);
}

async function poll() {
  if (!token) return;
  try {
    const status = /** @type {Status} */ (await call("GET", "v1/status"));
    if (!token) return;
    sessionStorage.setItem("token", token);
    draw(status);
    showDashboard(true);
  } catch {
    show("state", "the gateway does not answer", "pill bad");
    byId("state").hidden = !token;
  }
  clearTimeout(nextPoll);
  nextPoll = setTimeout(poll, POLL_MS);
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  token = field("token").value.trim();
  field("token").value = "";
  poll();
};

byId("lookup").onsubmit = (event) => {
  event.preventDefault();
  const query = new URLSearchParams(field("lookup-more").value.trim());
  for (const input of byId("lookup-facts").querySelectorAll("input")) {
    if (input.value) query.set(input.name, input.value.trim());
  }
  choose(field("lookup-limit").value, query, [...query].map((pair) => pair.join("=")).join(" "));
};

byId("all-limits").onclick = () => {
  showsAllLimits = !showsAllLimits;
  if (latest) drawLimits(latest);
};

byId("sign-out").onclick = () => signOut("");
byId("lookup-limit").onchange = drawFactFields;
byId("bucket-reset").onclick = () => askBucket("DELETE");
poll();
