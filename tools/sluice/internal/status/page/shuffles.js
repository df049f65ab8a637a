// A tracker's shuffles: their progress, and the sizes of their partitions.

import { badge, byId, empty, html, meter, name, quiet, show, spread, svg } from "./dom.js";
import { bytes, count, counted, percent, span } from "./format.js";

/** @import { Picture, ShuffleList, ShuffleRow } from "./types.js" */

/** The room that a picture has, so that a few partitions are not drawn as slabs. */
const fewestBars = 16;

/** @param {ShuffleList} list */
export function showShuffles({ shown, matches, total }) {
  const some = shown.length < matches ? `first ${shown.length} of ` : "";
  show(byId("shuffle-count"), total > 0 && (matches < total ? `${some}${count(matches)} matching, of ${count(total)}` : `${some}${count(total)}`));
  if (shown.length === 0) {
    show(byId("shuffles"), empty(total > 0 ? "No shuffle matches the filter." : "No shuffle is registered."));
    return;
  }
  show(byId("shuffles"),
    html("ul", { class: "rows" }, ...shown.map(shuffle)),
    html("p", { class: "quiet footnote" },
      "Sizes are rounded up by as much as 10%. Where a bar stands for several partitions, its pale part reaches the largest and its solid part " +
      "the mean. An orange bar reaches a partition of five times the median or more."));
}

/** @param {ShuffleRow} row */
function shuffle(row) {
  const { picture, done, maps } = row;
  return html("li", { class: "shuffle" },
    html("div", {},
      spread(html("h3", {}, name(row.app), `/${row.shuffle}`), verdict(row)),
      meter(maps === 0 ? 1 : done, maps || 1),
      spread(
        html("span", {}, done === maps ? `${counted(maps, "map")}, all done` : `${count(done)} of ${counted(maps, "map")} · ${percent(done, maps)}`),
        html("span", {}, `${row.coarse ? "at most " : ""}${bytes(row.bytes)}`)),
      quiet(`${counted(row.partitions, "partition")} · registered ${span(row.age)} ago`)),
    picture ? figure(picture, row) : empty(row.bytes > 0 ? "Waiting for the sizes." : "No bytes yet."));
}

/** @param {ShuffleRow} row */
function verdict({ picture, coarse }) {
  if (picture && picture.hot.length > 0) return badge(`skew ${count(Math.round(picture.ratio))}×`, "warn");
  return coarse && badge("coarse sizes", "");
}

/** @param {Picture} picture @param {ShuffleRow} row */
function figure({ width, peaks, means, hot, largest, largestBytes, median, empty }, { partitions, coarse }) {
  const gap = peaks.length > 100 ? 0 : 0.15;
  const ceiling = Math.max(largestBytes, 3 * median); // so that an even shuffle is a low band, and only skew is tall
  /** Anything but nothing is tall enough to see. @param {number} size @param {number} bar */
  const outline = (size, bar) => size > 0 ? `M${bar + gap / 2} 100v-${Math.max(100 * size / ceiling, 3).toFixed(1)}h${1 - gap}V100z` : "";
  /** @param {number} bar */
  const tip = bar => {
    const first = bar * width, last = Math.min(first + width, partitions) - 1;
    return `${first === last ? `Partition ${first}:` : `Partitions ${first} to ${last}: up to`} ${bytes(peaks[bar] ?? 0)}`;
  };
  // A coarse shuffle has one size for each run of partitions, so the largest is only the first of its run.
  const caption = `Largest: ${coarse ? "near " : ""}partition ${largest}, ${bytes(largestBytes)} · median ${bytes(median)}` +
    (empty > 0 ? ` · ${count(empty)} empty` : "");
  const viewBox = `0 0 ${Math.max(peaks.length, fewestBars)} 100`;
  return html("figure", {},
    svg("svg", { class: "picture", viewBox, preserveAspectRatio: "none", role: "img", "aria-label": "Sizes of the partitions" },
      svg("path", { class: "peaks", d: peaks.map(outline).join("") }),
      svg("path", { class: "means", d: means.map(outline).join("") }),
      ...hot.map(bar => svg("path", { class: "hot", d: outline(peaks[bar] ?? 0, bar) }, svg("title", {}, tip(bar))))),
    html("figcaption", { class: "spread quiet" }, html("span", {}, caption), width > 1 && html("span", {}, `${count(width)} to a bar`)));
}
