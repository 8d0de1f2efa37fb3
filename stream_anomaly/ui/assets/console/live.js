// The card with a series' live chart. The service picks the points for the span in the address.

import { read, replace, spanIn, url } from "address";
import { get } from "api";
import { HOW_TO_ZOOM } from "chart";
import { amount, byId, element } from "dom";
import { Drawing } from "drawing";
import { sentence, service, update } from "parts";

const LAST = ["1h", "6h", "1d", "1w", "2w"];

const drawing = new Drawing(byId("chart"), byId("legend"), (span) => (replace({ zoom: span?.join("_") }), service.refresh()));
let drawn;

// Resolves to the series with its chart and incidents, or to why it has none.
export function loadChart(series, { zoom, incident }) {
  const [start, end] = spanIn(zoom) ?? [];
  const asked = get(`series/${encodeURIComponent(series)}/chart`, { start, end, incident, last: LAST.includes(zoom) ? zoom : undefined });
  return asked.catch((error) => ([400, 404].includes(error.status) ? { why: error.message } : Promise.reject(error)));
}

export function drawChart({ id, name = "Chart", chart = {}, why }, { zoom = "", incident }) {
  const choices = [["", incident ? "Incident" : "Latest"], ...LAST.map((last) => [last, last])];
  update("name", name);
  update("zooms", ...choices.map(([own, text]) =>
    element("a", { id: `zoom-${own}`, href: url({ ...read(), zoom: own }), ariaCurrent: own === zoom ? "true" : null }, text)));
  const points = chart.drawn < chart.whole ? `${amount(chart.drawn)} of ${amount(chart.whole)} points` : `${amount(chart.whole ?? 0)} points`;
  update("hint", why ? sentence(why) : chart.x ? `${points}, in ${service.timezone}. ${HOW_TO_ZOOM}.` : "There are no points in this span.");
  byId("zooms").hidden = Boolean(why);
  byId("chart").hidden = byId("legend").hidden = !chart.x;
  const choice = [id, incident, zoom].join();
  if (chart.x) drawing.show(chart, service.clock, choice !== drawn);
  drawn = choice;
}
