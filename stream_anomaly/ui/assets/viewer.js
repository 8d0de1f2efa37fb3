// The card with the chart: its title, the choice of column, and the zoom.

import { spanIn } from "address";
import { around, Chart, HOW_TO_ZOOM } from "chart";
import { amount, byId } from "dom";

const WHOLE = "all"; // in the address; a span is "from_to"

export class Viewer {
  #chart; #load;
  #shown = null; // the chart, incident and zoom that were last asked for

  // `load` gets one of a series' `charts`, and resolves to its data. `onChange` gets a new column or zoom.
  constructor(clock, style, load, onChange) {
    this.#load = load;
    this.#chart = new Chart(byId("chart"), clock, style, (span) => {
      this.#shown.zoom = span?.join("_") ?? WHOLE;
      onChange({ zoom: this.#shown.zoom });
      byId("whole").hidden = !span;
    });
    byId("metric").addEventListener("change", (event) => onChange({ column: event.target.value }));
    byId("whole").addEventListener("click", () => {
      byId("name").focus(); // the button is about to be hidden
      onChange({ zoom: WHOLE });
    });
  }

  showMessage(text) {
    this.#shown = null;
    byId("name").textContent = text;
    byId("chart").style.visibility = "hidden";
    byId("hint").hidden = byId("whole").hidden = byId("metric").hidden = true;
  }

  async show(series, incident, column, zoom) {
    const chart = series.charts.find((own) => own.column === column) ?? series.charts[0];
    const shown = this.#shown, request = { chart, incident, zoom };
    if (shown?.chart === chart && shown.incident === incident && shown.zoom === zoom) return;
    this.#shown = request;
    describe(series, chart);
    const data = await this.#load(chart);
    if (this.#shown !== request) return; // a later choice has replaced this one
    const span = zoom === WHOLE ? null : spanIn(zoom) ?? (incident ? around(data, incident) : null);
    byId("chart").style.visibility = "";
    await this.#chart.show(data, span);
    if (this.#shown === request) byId("whole").hidden = !span;
  }
}

function describe(series, { column, drawn, whole }) {
  byId("name").textContent = series.name;
  byId("metric").hidden = series.charts.length < 2;
  byId("metric").replaceChildren(...series.charts.map((own) => new Option(own.column, own.column, false, own.column === column)));
  const points = drawn < whole ? `${amount(drawn)} of ${amount(whole)} points, chosen for anomalies and extremes` : `All ${amount(whole)} points`;
  byId("hint").textContent = `${points}. ${HOW_TO_ZOOM}.`;
  byId("hint").hidden = false;
}
