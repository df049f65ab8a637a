// Polls the server and shows what it says. The server keeps the history, so each
// report replaces the last, also across a restart.

import { Chart, linear, logarithmic } from "./chart.js";
import { byId, empty, html, show } from "./dom.js";
import { byteRate, clock, latency, rate, span, unbroken } from "./format.js";
import { showPanels } from "./panels.js";
import { showShuffles } from "./shuffles.js";

/** @import { Report, ShuffleList } from "./types.js" */

const pollMillis = 1000, patienceMillis = 5000, restartNoticeMillis = 60_000;

const match = /** @type {HTMLInputElement} */ (byId("match"));
const order = /** @type {HTMLSelectElement} */ (byId("order"));

const charts = [
  new Chart(byId("throughput"), {
    title: "Throughput", axis: linear(1024), format: byteRate, filled: true,
    series: [{ label: "All", value: p => p.bytes }, { label: "Zero-copy", value: p => p.zeroCopy }],
  }),
  new Chart(byId("latency"), {
    title: "Latency", axis: logarithmic, format: latency,
    series: [{ label: "p99", value: p => p.p99 }, { label: "Median", value: p => p.median }],
  }),
  new Chart(byId("calls"), {
    title: "Tracker calls", axis: linear(1000), format: rate, filled: true,
    series: [{ label: "Lookups", value: p => p.lookups }, { label: "Adds", value: p => p.adds }],
  }),
];

/** The last that arrived. @type {Report | undefined} */
let report;
/** Why the last poll failed, if it did. */
let failure = "";
let restarted = false, paused = false, shuffleRequests = 0;

/** @param {string} path @returns {Promise<unknown>} */
async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(patienceMillis) });
  if (!response.ok) throw new Error(`HTTP ${response.status}: ${(await response.text()).slice(0, 200).trim()}`);
  return response.json();
}

/** @param {unknown} error */
function explain(error) {
  if (error instanceof TypeError) return "no connection";
  if (error instanceof DOMException) return `no answer in ${patienceMillis / 1000} s`;
  return error instanceof Error ? error.message : String(error);
}

async function pollReport() {
  /** @type {Report} */
  let next;
  try {
    next = /** @type {Report} */ (await get("status.json"));
  } catch (error) {
    failure = explain(error);
    return;
  }
  if (paused) return;
  if (report && next.version !== report.version) location.reload(); // its page may differ too
  restarted ||= report !== undefined && next.started !== report.started;
  report = next;
  failure = "";
  showReport(next);
}

async function pollShuffles() {
  const request = ++shuffleRequests; // typing in the filter overtakes older ones
  try {
    const query = new URLSearchParams({ match: match.value.trim(), order: order.value });
    const list = /** @type {ShuffleList} */ (await get(`shuffles.json?${query}`));
    if (request === shuffleRequests) showShuffles(list);
  } catch (error) {
    if (request === shuffleRequests && !(error instanceof TypeError)) show(byId("shuffles"), empty(explain(error)));
  }
}

/** @param {Report} report */
function showReport(report) {
  const { host, addr, version, service, tracker } = report;
  const role = [service && "service", tracker && "tracker"].filter(Boolean).join(" and ");
  show(byId("role"), role);
  show(byId("identity"), [host, addr, version, unbroken(`up ${span((report.now - report.started) / 1000)}`)].filter(Boolean).join(" · "));
  byId("main").hidden = false;
  for (const section of document.querySelectorAll("section")) {
    section.hidden = section.dataset.part === "service" && !service || section.dataset.part === "tracker" && !tracker;
  }
  showPanels(report);
  for (const chart of charts) chart.update(report.points);
}

function showState() {
  /** @type {[tone: string, text: string][]} */
  const notices = [];
  let [state, tone] = ["Ready", "good"];
  if (failure) {
    [state, tone] = ["Unreachable", "bad"];
    notices.push(["bad", `The server does not answer (${failure}). ${report ? `The figures below are from ${clock(report.now)}. ` : ""}This page keeps trying.`]);
  } else if (report) {
    const sick = (report.service?.disks ?? []).filter(disk => disk.problem);
    if (sick.length > 0) [state, tone] = ["Degraded", "warn"];
    if (report.notReady.length > 0) [state, tone] = ["Not ready", "bad"];
    for (const reason of report.notReady) notices.push(["bad", `Not ready: ${reason}`]);
    if (sick.length > 0) notices.push(["warn", sick.map(disk => `The disk of ${disk.dir || "other directories"} is ${disk.state}.`).join(" ")]);
    if (restarted && report.now - report.started < restartNoticeMillis) {
      notices.push(["", `The server restarted at ${clock(report.started)}. Charts and totals begin there.`]);
    }
  } else {
    [state, tone] = ["Connecting", ""];
  }
  if (paused) [state, tone] = ["Paused", ""];
  byId("state").className = `badge ${tone}`;
  show(byId("state"), state);
  show(byId("notices"), ...notices.map(([tone, text]) => html("p", { class: `notice ${tone}` }, text)));
  byId("main").classList.toggle("stale", failure !== "");
  document.title = `${state === "Ready" ? "" : `${state} · `}${report?.host ? `${report.host} · ` : ""}Sluice`;
}

/** Runs poll for ever, one at a time, while someone may be looking. @param {() => Promise<void>} poll */
async function repeat(poll) {
  const began = performance.now();
  try {
    if (!paused && !(document.hidden && report)) await poll();
  } finally {
    setTimeout(() => repeat(poll), Math.max(pollMillis - (performance.now() - began), pollMillis / 4));
  }
}

byId("pause").addEventListener("click", () => {
  paused = !paused;
  show(byId("pause"), paused ? "Resume" : "Pause");
  showState();
});
match.addEventListener("input", pollShuffles);
order.addEventListener("change", pollShuffles);

await repeat(async () => {
  await pollReport();
  showState();
});
await repeat(async () => {
  if (report?.tracker && !failure) await pollShuffles();
});
