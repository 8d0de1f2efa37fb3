// Draws the report's traces as plain SVG. Plotly takes over a second to start, and longer on a phone.

import { heights, TICK_WIDTH } from "chart";
import { element } from "dom";

const TOP = 8, RIGHT = 8, BOTTOM = 36, DIGIT = 7.5, DRAG_AFTER = 12; // pixels
const KEYS = { ArrowLeft: -1, ArrowRight: 1, PageUp: -20, PageDown: 20, Home: -Infinity, End: Infinity };

const figure = (number) => number.toLocaleString("en", { maximumSignificantDigits: 5, maximumFractionDigits: 3, roundingPriority: "morePrecision" });

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

export class Drawing {
  #node; #legend; #onZoom;
  #data; #clock; #left; #toX;
  #picked = null; // the time whose figures the legend gives; null for the latest
  #drag = null; // where it began, and where it is
  #cursor = shape("rect", { class: "cursor", y: TOP });

  // `onZoom` gets the span that the reader has chosen, or null.
  constructor(node, legend, onZoom) {
    [this.#node, this.#legend, this.#onZoom] = [node, legend, onZoom];
    new ResizeObserver(() => this.#data && this.#draw()).observe(node);
    node.addEventListener("pointerdown", (event) => this.#point(event, true));
    node.addEventListener("pointermove", (event) => this.#point(event, false));
    node.addEventListener("pointerup", () => this.#release());
    node.addEventListener("pointercancel", () => ((this.#drag = null), this.#pick(null)));
    node.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && this.#pick(null));
    node.addEventListener("dblclick", () => onZoom(null));
    node.addEventListener("keydown", (event) => {
      if (!(event.key in KEYS) || event.altKey || event.metaKey) return;
      event.preventDefault();
      this.#pick(this.#data.x[Math.max(this.#place() + KEYS[event.key], 0)] ?? null);
    });
  }

  show(data, clock, isAnother) {
    [this.#data, this.#clock, this.#picked] = [data, clock, isAnother ? null : this.#picked];
    this.#draw();
  }

  #draw() {
    const { x, traces, shading } = this.#data, { clientWidth: width, clientHeight: height } = this.#node;
    if (!width) return;
    const [from, to] = this.#span(), [low, high] = heights(this.#data, [from, to]), bottom = height - BOTTOM;
    const levels = roundLevels(low, high), labels = levels.map(labeller(levels));
    const left = (this.#left = DIGIT * Math.max(...labels.map(({ length }) => length)) + 10), right = width - RIGHT;
    const toX = (this.#toX = (time) => left + ((Math.min(Math.max(time, from), to) - from) / (to - from)) * (right - left));
    const toY = (level) => bottom - ((level - low) / (high - low)) * (bottom - TOP);
    const pairs = (trace) => trace.y.map((level, i) => (level === null ? null : `${toX((trace.x ?? x)[i]).toFixed(1)},${toY(level).toFixed(1)}`));
    const ticks = this.#clock.ticks([from, to], width / TICK_WIDTH);

    const areas = shading.flatMap(({ x: corners, fillcolor }) => corners.flatMap((start, i) =>
      i % 4 ? [] : shape("rect", { x: toX(start), width: Math.max(toX(corners[i + 2]) - toX(start), 2), y: TOP, height: bottom - TOP, fill: fillcolor })));
    const grid = [...levels.map((level) => `M${left},${toY(level)}H${right}`), ...ticks.times.map((time) => `M${toX(time)},${TOP}V${bottom}`)];
    const texts = [
      ...levels.map((level, i) => shape("text", { x: left - 6, y: toY(level) + 4, "text-anchor": "end" }, labels[i])),
      ...ticks.times.flatMap((time, i) => ticks.labels[i].split("<br>").map((text, line) => {
        const half = (DIGIT * text.length) / 2, middle = Math.min(Math.max(toX(time), half), width - half);
        return shape("text", { x: middle, y: bottom + 16 + 15 * line, "text-anchor": "middle" }, text);
      })),
    ];
    const paths = traces.map((trace, i) => pathOf(trace, pairs(trace), trace.fill && pairs(traces[i - 1])));
    this.#cursor.setAttribute("height", bottom - TOP);
    this.#node.replaceChildren(shape("svg", { width, height }, shape("path", { class: "grid", d: grid.join("") }), ...areas, ...paths, ...texts, this.#cursor));
    this.#pick(this.#picked);
  }

  #span() {
    const [from, to] = this.#data.span;
    return from < to ? [from, to] : [from - 60_000, to + 60_000];
  }

  #timeAt(position) {
    const [from, to] = this.#span(), share = (position - this.#left) / (this.#toX(to) - this.#left);
    return Math.round(from + Math.min(Math.max(share, 0), 1) * (to - from));
  }

  // Of the point that is nearest to the picked time.
  #place() {
    const { x } = this.#data, time = this.#picked ?? Infinity, before = Math.max(x.findLastIndex((own) => own <= time), 0);
    return x[before + 1] - time < time - x[before] ? before + 1 : before;
  }

  #point(event, begins) {
    const position = event.clientX - this.#node.getBoundingClientRect().left;
    if (begins && !event.button) this.#node.setPointerCapture(event.pointerId), (this.#drag = [position, position]);
    if (this.#drag) this.#drag[1] = position;
    this.#pick(this.#timeAt(position));
  }

  #dragged() {
    const ends = this.#drag?.toSorted((a, b) => a - b);
    return ends && ends[1] - ends[0] > DRAG_AFTER ? ends.map((end) => this.#timeAt(end)) : null;
  }

  #release() {
    const span = this.#dragged();
    this.#drag = null;
    if (span && span[0] < span[1]) this.#onZoom(span);
  }

  #pick(time) {
    this.#picked = time;
    const { x, traces, shading } = this.#data, i = this.#place(), [start, end] = (this.#dragged() ?? [x[i], x[i]]).map(this.#toX);
    this.#cursor.setAttribute("x", start - 1);
    this.#cursor.setAttribute("width", time === null ? 0 : end - start + 2);
    const entries = traces.map((trace, place) => [trace, traces[place - 1]]).filter(([trace]) => trace.showlegend !== false && !trace.x);
    this.#legend.replaceChildren(
      element("b", {}, this.#clock.formatWithWeekday(x[i])),
      ...entries.toSorted(([a], [b]) => a.legendrank - b.legendrank).map(([trace, below]) => entry(trace, reading(trace, below, i))),
      ...shading.map((trace) => entry(trace, "")));
  }
}

function reading({ y, fill, text }, below, i) {
  if (y[i] === null || (fill && y[i] === below.y[i])) return "–";
  return fill ? `${figure(below.y[i])} to ${figure(y[i])}` : figure(y[i]) + (text?.[i] ?? "");
}

function entry({ name, line, fillcolor }, text) {
  const style = fillcolor ? `height: 10px; background: ${fillcolor}` : `border-top: 2px ${line.dash === "dot" ? "dotted" : "solid"} ${line.color}`;
  return element("span", {}, element("i", { style }), name, " ", element("b", {}, text));
}

// A line of no length has round ends, so dots and lone points show. `below` is the band's other edge.
function pathOf({ name, line, marker, fillcolor }, pairs, below) {
  if (below) return shape("polygon", { "data-name": name, points: [...pairs, ...below.toReversed()].filter(Boolean).join(" "), fill: fillcolor });
  const d = pairs.map((pair, i) => (!pair ? "" : marker || !pairs[i - 1] ? `M${pair}h0` : `L${pair}`)).join("");
  const [stroke, width] = marker ? [marker.color, marker.size] : [line.color, 1.25 * line.width];
  return shape("path", { "data-name": name, d, stroke, "stroke-width": width, "stroke-dasharray": line?.dash === "dot" ? "1 4" : "none" });
}

function roundLevels(low, high) {
  const power = 10 ** Math.floor(Math.log10((high - low) / 6)), step = power * [1, 2, 5, 10, 20].find((own) => (high - low) / (own * power) <= 6);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step + 0);
}

// As short as tells the levels apart.
function labeller(levels) {
  const largest = Math.max(...levels.map(Math.abs)), digits = Math.min(Math.ceil(Math.log10(largest / (levels[1] - levels[0]))) + 1 || 3, 16);
  const notation = largest >= 1e15 || largest < 1e-5 ? "scientific" : digits > 4 ? "standard" : "compact";
  const { format } = new Intl.NumberFormat("en", { notation, maximumSignificantDigits: Math.max(digits, 1) });
  return (level) => format(level);
}
