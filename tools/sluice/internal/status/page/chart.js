// A line chart of the last minutes. The pointer or the arrow keys pick a moment.

import { html, show, svg } from "./dom.js";
import { clock } from "./format.js";

/** @import { Point } from "./types.js" */
/** @typedef {{label: string, value: (point: Point) => number | undefined}} Series */
/** @typedef {{ticks: number[], share: (value: number) => number}} Axis */

const height = 170, left = 72, right = 6, top = 8, bottom = height - 20;
const longestMillis = 300_000;

/**
 * An axis from zero, in steps that are round in units of base.
 * @param {1000 | 1024} base @returns {(values: number[]) => Axis}
 */
export const linear = base => values => {
  const most = Math.max(...values, 4);
  let unit = 1;
  while (most / 4 > 500 * unit) unit *= base;
  const step = unit * ([1, 2, 5, 10, 20, 50, 100, 200].find(n => 4 * n * unit >= most) ?? 500);
  const steps = Math.ceil(most / step);
  return { ticks: Array.from({ length: steps + 1 }, (_, i) => i * step), share: value => value / (steps * step) };
};

/** An axis of whole powers of ten, for seconds. @param {number[]} values @returns {Axis} */
export function logarithmic(values) {
  const powers = values.length > 0 ? values.map(Math.log10) : [-4];
  const low = Math.floor(Math.min(...powers)), high = Math.max(Math.ceil(Math.max(...powers)), low + 2);
  return {
    ticks: Array.from({ length: high - low + 1 }, (_, i) => 10 ** (low + i)),
    share: value => (Math.log10(value) - low) / (high - low),
  };
}

export class Chart {
  /** @type {Point[]} */
  #points = [];
  /** The time that the reader has picked. @type {number | undefined} */
  #picked;
  #element;
  #options;

  /**
   * @param {HTMLElement} element
   * @param {{title: string, series: [Series, Series], axis: (values: number[]) => Axis,
   *          format: (value: number) => string, filled?: boolean}} options
   */
  constructor(element, options) {
    this.#element = element;
    this.#options = options;
    element.tabIndex = 0;
    element.setAttribute("role", "group");
    element.setAttribute("aria-label", `${options.title}. The arrow keys move through time.`);
    element.addEventListener("pointermove", event => {
      const { start, length, width } = this.#frame();
      this.#pick(start + length * (event.clientX - element.getBoundingClientRect().left - left) / width);
    });
    element.addEventListener("keydown", event => {
      const step = { ArrowLeft: -1000, ArrowRight: 1000 }[event.key];
      const from = this.#current();
      if (!step || !from || event.altKey || event.metaKey) return;
      event.preventDefault();
      this.#pick(from.at + step);
    });
    for (const type of ["pointerleave", "blur"]) element.addEventListener(type, () => this.#pick(undefined));
    window.addEventListener("resize", () => this.#draw());
  }

  /** @param {Point[]} points oldest first */
  update(points) {
    const end = points.at(-1)?.at ?? 0;
    this.#points = points.filter(({ at }) => at <= end && end - at <= longestMillis); // the server's clock may have been set
    this.#draw();
  }

  /** @param {number | undefined} time */
  #pick(time) {
    this.#picked = time;
    this.#draw();
  }

  #current() {
    const time = this.#picked;
    if (time === undefined || this.#points.length === 0) return this.#points.at(-1);
    return this.#points.reduce((a, b) => Math.abs(a.at - time) <= Math.abs(b.at - time) ? a : b);
  }

  /** The time shown grows by the minute, as the history does. */
  #frame() {
    const end = this.#points.at(-1)?.at ?? 0;
    const length = 60_000 * Math.max(Math.ceil((end - (this.#points[0]?.at ?? 0)) / 60_000), 1);
    return { start: end - length, length, width: this.#element.clientWidth - left - right };
  }

  #draw() {
    const { title, series, format, filled } = this.#options;
    const { start, length, width } = this.#frame();
    if (width <= 0) return; // hidden
    const values = series.flatMap(s => this.#points.flatMap(point => s.value(point) ?? []));
    const axis = this.#options.axis(values);
    const current = this.#current();
    /** @param {number} time */
    const x = time => Math.round(10 * (left + width * (time - start) / length)) / 10;
    /** @param {number} value */
    const y = value => Math.round(10 * (bottom - (bottom - top) * axis.share(value))) / 10;

    const marks = axis.ticks.flatMap(tick => [
      svg("line", { class: "grid", x1: left, x2: left + width, y1: y(tick), y2: y(tick) }),
      svg("text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, format(tick)),
    ]);
    const step = [10, 20, 30, 60].find(seconds => width * seconds * 1000 / length >= 80) ?? 120;
    for (let ago = 0; ago * 1000 <= length; ago += step) {
      const anchor = ago === 0 ? "end" : ago * 1000 === length ? "start" : "middle";
      marks.push(svg("text", { x: x(start + length - ago * 1000), y: height - 3, "text-anchor": anchor },
        ago === 0 ? "now" : step < 60 ? `−${ago} s` : `−${ago / 60} min`));
    }
    if (current && this.#picked !== undefined) {
      marks.push(svg("line", { class: "cursor", x1: x(current.at), x2: x(current.at), y1: top, y2: bottom }));
    }

    const legend = series.map((s, i) => {
      const tone = i === 0 ? "first" : "second";
      for (const run of runs(this.#points, s)) {
        const line = `M${run.map(([time, value]) => `${x(time)} ${y(value)}`).join("L")}h0`; // h0 shows a lone point
        if (filled && i === 0) marks.push(svg("path", { class: `area ${tone}`, d: `${line}V${bottom}H${x(run[0]?.[0] ?? 0)}z` }));
        marks.push(svg("path", { class: `line ${tone}`, d: line }));
      }
      const value = current && s.value(current);
      if (current && value !== undefined) marks.push(svg("circle", { class: `dot ${tone}`, cx: x(current.at), cy: y(value), r: 3 }));
      return html("span", {}, html("span", { class: `key ${tone}` }), `${s.label} `, html("b", {}, value === undefined ? "–" : format(value)));
    });

    const summary = values.length > 0 ? `at most ${format(Math.max(...values))}` : "nothing yet";
    show(this.#element,
      html("p", { class: "legend", "aria-live": this.#picked === undefined ? "off" : "polite" }, ...legend, current && html("time", {}, clock(current.at))),
      svg("svg", { role: "img", "aria-label": `${title} in the last ${length / 60_000} min: ${summary}` }, ...marks));
  }
}

/** Splits a series where it has no value. @param {Point[]} points @param {Series} series */
function runs(points, series) {
  /** @type {[time: number, value: number][][]} */
  const all = [[]];
  for (const point of points) {
    const value = series.value(point);
    if (value === undefined) all.push([]);
    else all.at(-1)?.push([point.at, value]);
  }
  return all.filter(run => run.length > 0);
}
