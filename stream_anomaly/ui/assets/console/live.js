// The card with a series' live chart. The service picks the points for the span in the address.

import { read, replace, spanIn, url } from "address";
import { get } from "api";
import { Chart, HOW_TO_ZOOM } from "chart";
import { amount, byId, element } from "dom";
import { sentence, service, update } from "parts";

const LAST = ["1h", "6h", "1d", "1w", "2w"];
const HOLD = 2500; // milliseconds after the reader's last move on the chart, in which it is not drawn again

let chart, drawn = {}, touched = 0;
for (const type of ["pointermove", "pointerdown"]) byId("chart").addEventListener(type, () => (touched = Date.now()));

// Plotly's script is large, so pages without a chart don't wait for it.
let loading;
export const loadPlotly = () => (loading ??= new Promise((onload, fail) => {
  const onerror = () => ((loading = null), fail(new Error("plotly did not load")));
  document.head.append(element("script", { src: import.meta.resolve("plotly.min"), onload, onerror }));
}));

// Resolves to the series with its chart and incidents, or to why it has none.
export async function loadChart(series, { zoom, incident }) {
  const [start, end] = spanIn(zoom) ?? [];
  const asked = get(`series/${encodeURIComponent(series)}/chart`, { start, end, incident, last: LAST.includes(zoom) ? zoom : undefined });
  const refused = (error) => ([400, 404].includes(error.status) ? { why: sentence(error.message) } : Promise.reject(error));
  return (await Promise.all([asked.catch(refused), loadPlotly()]))[0];
}

export function drawChart({ id, name = "Chart", chart: data = {}, why }, { zoom = "", incident }) {
  const choices = [["", incident ? "Incident" : "Latest"], ...LAST.map((last) => [last, last])];
  update("name", name);
  update("zooms", ...choices.map(([own, text]) =>
    element("a", { id: `zoom-${own}`, href: url({ ...read(), zoom: own }), ariaCurrent: own === zoom ? "true" : null }, text)));
  const points = data.drawn < data.whole ? `${amount(data.drawn)} of ${amount(data.whole)} points` : `${amount(data.whole ?? 0)} points`;
  update("hint", why ?? (data.x ? `${points}, in ${service.timezone}. ${HOW_TO_ZOOM}.` : "There are no points in this span."));
  byId("zooms").hidden = Boolean(why);
  byId("chart").hidden = !data.x;
  const next = { choice: [id, incident, zoom].join(), content: JSON.stringify(data) };
  if (!data.x || (next.choice === drawn.choice && (next.content === drawn.content || Date.now() < touched + HOLD))) return;
  drawn = next;
  chart ??= new Chart(byId("chart"), service.clock, service.plot, (span) => (replace({ zoom: span?.join("_") }), service.refresh()));
  chart.show(data, data.span);
}
