// The tiles and tables, each a function of the server's report.

import { badge, byId, empty, html, meter, name, quiet, show, spread, table } from "./dom.js";
import { amount, byteRate, bytes, count, counted, latency, percent, rate, span } from "./format.js";

/** @import { Disk, ErrorKind, NodeList, NodeRow, Ranking, Report, SendPath } from "./types.js" */

/** @param {Report} report */
export function showPanels(report) {
  show(byId("tiles"), ...tiles(report));
  show(byId("caches"), caches(report));
  show(byId("errors"), errors(report.errors));
  if (report.tracker) showNodes(report.tracker.nodes);
  if (!report.service) return;
  show(byId("apps"), ...ranking("App", report.service.apps));
  show(byId("clients"), ...ranking("Host", report.service.clients));
  show(byId("paths"), paths(report.service.paths));
  show(byId("disks"), html("ul", { class: "rows" }, ...report.service.disks.map(disk)));
}

/** @template T @param {T[]} items @param {(item: T) => number} value */
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);

/** @param {string} title @param {string} figure @param {string} note */
function tile(title, figure, note, tone = "") {
  return html("div", { class: "card" },
    html("dt", { class: "quiet" }, title), html("dd", { class: `figure ${tone}` }, figure), html("dd", { class: "quiet" }, note));
}

/** @param {Report} report */
function tiles({ current, service, tracker, connections, refused, errors }) {
  const all = [];
  if (service) {
    const ever = percent(sum(service.paths, p => p.zeroCopy ? p.bytes : 0), sum(service.paths, p => p.bytes));
    all.push(
      tile("Sending", byteRate(current.bytes), `${amount(current.blocks)} blocks/s`),
      tile("Latency, p99", latency(current.p99), current.p99 === undefined ? "no fetches now" : `median ${latency(current.median)}`),
      tile("Zero-copy", percent(current.zeroCopy, current.bytes), service.paths.length > 0 ? `${ever} of all bytes` : "nothing sent yet"));
  }
  if (tracker) all.push(tile("Shuffles", count(tracker.shuffles), counted(tracker.outputs, "output")));
  if (tracker && !service) all.push(tile("Lookups", rate(current.lookups), `${count(tracker.waiting)} waiting for maps`));
  const executors = service?.executors === undefined || refused > 0 ? "" : counted(service.executors, "Spark executor");
  const failing = sum(errors, e => e.rate);
  all.push(
    tile("Connections", count(connections), executors || `${count(refused)} refused`),
    tile("Errors", rate(failing), `${count(sum(errors, e => e.count))} in all`, failing > 0 ? "bad" : ""));
  return all;
}

/** @param {string} what @param {Ranking} ranking */
function ranking(what, { top, more }) {
  if (top.length === 0) return [empty("Nothing has been fetched yet.")];
  const all = sum(top, user => user.rate);
  return [
    table([what, "Now", "Blocks", "Total"],
      top.map(user => [[name(user.name), meter(user.rate, all)], byteRate(user.rate), rate(user.blockRate), bytes(user.bytes)]), [2, 3]),
    more > 0 && quiet(`and ${count(more)} more`),
  ];
}

/** @param {SendPath[]} used */
function paths(used) {
  if (used.length === 0) return empty("Nothing has been sent yet.");
  const all = sum(used, p => p.bytes);
  return table(["Protocol and path", "Share", "Blocks", "Mean block"], used.map(p => [
    [`${p.protocol} · ${p.path} `, p.zeroCopy && html("small", {}, "zero-copy"), meter(p.bytes, all, p.zeroCopy ? "" : "plain")],
    percent(p.bytes, all), amount(p.blocks), p.blocks > 0 ? bytes(p.bytes / p.blocks) : "–",
  ]), [2]);
}

/** @type {Record<NodeRow["state"], string>} */
const nodeTones = { "up": "good", "full": "warn", "failing": "bad", "silent": "bad" };

/** @param {NodeList} nodes */
function showNodes({ shown, up, total }) {
  show(byId("node-count"), total > 0 && `${count(up)} of ${count(total)} up`);
  if (total === 0) {
    show(byId("nodes"), empty("None has joined. Start services with --join."));
    return;
  }
  show(byId("nodes"),
    table(["Node", "Free", "Total", "Last heard"], shown.map(node => [
      [name(node.name), " ", badge(node.state, nodeTones[node.state])], bytes(node.free), bytes(node.total), `${span(node.heard)} ago`,
    ]), [2]),
    total > shown.length && quiet(`and ${count(total - shown.length)} more; "sluice ls --nodes" lists them all`));
}

/** @type {Record<Disk["state"], string>} */
const diskTones = { "ok": "good", "read-only": "", "full": "warn", "stuck": "bad", "failing": "bad" };

/** @param {Disk} disk */
function disk({ dir, state, problem, free, total, queued, taskRate }) {
  return html("li", {},
    spread(name(dir || "other directories"), badge(state, diskTones[state])),
    total > 0 && meter(total - free, total, state === "full" || free < total / 10 ? "warn" : ""),
    spread(total > 0 && quiet(`${bytes(free)} free of ${bytes(total)}`), quiet(`${amount(taskRate)} opens and reads/s · ${count(queued)} queued`)),
    problem && html("p", { class: "problem" }, problem));
}

/** @param {string} title @param {number} used @param {number} most @param {(n: number) => string} format @param {string} note */
function level(title, used, most, format, note) {
  return html("li", {},
    spread(html("span", {}, title), html("span", {}, `${format(used)} of ${format(most)}`)),
    meter(used, most, used > 0.9 * most ? "warn" : ""), quiet(note));
}

/** @param {Report} report */
function caches({ service, tracker }) {
  const rows = [];
  if (service) {
    const { cache } = service;
    rows.push(
      level("Indexes", cache.bytes, cache.maxBytes, bytes, `${count(cache.indexes)} cached · ${amount(cache.loadRate)} loads/s`),
      level("Open data files", cache.files, cache.maxFiles, count, `${amount(cache.reopenRate)} reopens/s`),
      html("li", {}, spread(html("span", {}, "Queued requests and answers"), html("span", {}, bytes(service.queuedBytes)))));
  }
  if (tracker) rows.push(level("Tracker", tracker.bytes, tracker.maxBytes, bytes, `${counted(tracker.outputs, "output")} in ${counted(tracker.shuffles, "shuffle")}`));
  return html("ul", { class: "rows" }, ...rows);
}

/** @param {ErrorKind[]} kinds */
function errors(kinds) {
  if (kinds.length === 0) return empty("None.");
  return table(["Kind", "Now", "Total"], kinds.map(e => [[`${e.text} `, html("small", {}, `${e.part} · ${e.kind}`)], rate(e.rate), count(e.count)]));
}
