// One series' chart. Its x axis is linear in real time, since plotly's date axes know no clock changes.

import { plotlyLoaded } from "dom";
import { scrollOnSwipe } from "touch";

const AROUND = 72; // points on either side of an incident
export const TICK_WIDTH = 85; // pixels
export const HOW_TO_ZOOM = matchMedia("(pointer: coarse)").matches ? "Swipe sideways to zoom" : "Drag to zoom, double-click to go back";

export class Chart {
  #node; #clock; #style; #onZoom;
  #data = null; // x, traces and shading
  #span = null; // the times in view; null for the whole series

  // `onZoom` gets the span that the reader has chosen, or null.
  constructor(node, clock, style, onZoom) {
    [this.#node, this.#clock, this.#style, this.#onZoom] = [node, clock, style, onZoom];
    scrollOnSwipe(node);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#data && this.#draw());
    new ResizeObserver(() => node.layout && Plotly.relayout(node, this.#fitted())).observe(node);
  }

  async show(data, span) {
    [this.#data, this.#span] = [data, span];
    await plotlyLoaded;
    await this.#draw();
  }

  async #draw() {
    const { x, traces, shading } = this.#data;
    const colour = (name) => getComputedStyle(this.#node).getPropertyValue(name);
    const axis = { gridcolor: colour("--line"), zeroline: false, automargin: true, ticklabelstandoff: 6 };
    const fitted = this.#fitted();
    const layout = {
      font: { family: this.#style.font, size: 12, color: colour("--muted") },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      margin: { l: 10, r: 10, t: 28, b: 10 },
      legend: { orientation: "h", x: 0, y: 0, yref: "container", traceorder: "normal" },
      modebar: { bgcolor: "rgba(0,0,0,0)", color: colour("--muted"), activecolor: colour("--accent") },
      hovermode: "x unified",
      hoverlabel: { bgcolor: colour("--card"), bordercolor: colour("--line"), font: { color: colour("--text") } },
      xaxis: {
        ...axis, type: "linear", range: fitted["xaxis.range"], spikethickness: -1, tickangle: 0,
        tickvals: fitted["xaxis.tickvals"], ticktext: fitted["xaxis.ticktext"],
        // The hover label shows the time as a whole number, for which the alias is its wall-clock reading.
        hoverformat: "d", labelalias: Object.fromEntries(x.map((time) => [time, this.#clock.formatWithWeekday(time)])),
      },
      yaxis: { ...axis, fixedrange: true, range: fitted["yaxis.range"] },
      yaxis2: { ...this.#style.shadingAxis, overlaying: "y" },
    };
    const data = [...traces.map((trace) => ({ x, ...trace })), ...shading.map((trace) => ({ ...trace, yaxis: "y2" }))];
    const config = { ...this.#style.config, doubleClick: "autosize", showTips: false };
    config.modeBarButtonsToRemove = [...config.modeBarButtonsToRemove, "resetScale2d"];
    const drawn = Plotly.newPlot(this.#node, data, layout, config);
    this.#node.on("plotly_relayout", (change) => {
      if (!change["xaxis.autorange"] && !("xaxis.range[0]" in change)) return;
      this.#span = change["xaxis.autorange"] ? null : this.#node.layout.xaxis.range.map(Math.round);
      this.#onZoom(this.#span);
      Plotly.relayout(this.#node, this.#fitted());
    });
    await drawn;
  }

  // The ticks and the y axis follow what is in view.
  #fitted() {
    const { x, shading } = this.#data;
    const ends = [x[0], x.at(-1), ...shading.map((trace) => trace.x.at(-1))];
    const [from, to] = this.#span ?? [Math.min(...ends), Math.max(...ends)];
    const range = from < to ? [from, to] : [from - 60_000, to + 60_000];
    const { times, labels } = this.#clock.ticks(range, this.#node.clientWidth / TICK_WIDTH);
    return { "xaxis.range": range, "xaxis.tickvals": times, "xaxis.ticktext": labels, "yaxis.range": heights(this.#data, range) };
  }
}

export function heights({ x, traces }, [from, to]) {
  let low = Infinity, high = -Infinity;
  for (const trace of traces) {
    (trace.x ?? x).forEach((time, i) => {
      const height = trace.y[i];
      if (height !== null && time >= from && time <= to) [low, high] = [Math.min(low, height), Math.max(high, height)];
    });
  }
  const margin = 0.08 * (high - low || Math.abs(high) || 1);
  return low <= high ? [low - margin, high + margin] : undefined;
}

// The span that shows an incident with its surroundings.
export function around({ x }, { start, end }) {
  const first = x.findLastIndex((time) => time <= start), last = x.findLastIndex((time) => time <= end);
  const margin = Math.max(AROUND, Math.ceil((last - first) / 2));
  const from = x[Math.max(first - margin, 0)], to = x[Math.min(last + margin, x.length - 1)];
  // Beside a long silence, the points before it take at least a quarter of the width.
  return [Math.max(Math.min(from, start - Math.ceil((end - start) / 3)), x[0]), Math.max(to, end)];
}
