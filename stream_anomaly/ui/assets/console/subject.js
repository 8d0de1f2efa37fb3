// The page of one incident, and that of one series.

import { ackButton, actionRow, expectedButton, silenceButton } from "actions";
import { url } from "address";
import { get, Refusal } from "api";
import { badge, byId, element, shareBars } from "dom";
import { drawChart, loadChart } from "live";
import { bar, card, incidentRow, muted, note, row, service, tag, tagsOf, timesOf, update, when } from "parts";

const isWatched = (monitor) => service.actions && service.monitors.some(({ name }) => name === monitor);

export const incidentPage = {
  section: "subject",
  tab: "to-home",
  async load(asked) {
    const asking = get(`incidents/${encodeURIComponent(asked.incident)}`);
    const optional = (error) => (error.status < 500 ? [] : Promise.reject(error)); // Spark has no actions
    const [incident, actions] = await Promise.all([asking, get("actions", { all: true }).catch(optional)]);
    const chosen = incident.charts.find(({ series }) => series === asked.column) ?? incident.charts[0];
    const causes = [incident.action?.id, ...incident.alerts.map(({ withheld_by }) => withheld_by)];
    const own = actions.filter((action) => action.incident === incident.incident || causes.includes(action.id));
    return { incident, actions: own, series: chosen && (await loadChart(chosen.series, asked)) };
  },
  draw({ incident, actions, series }, asked) {
    const { monitor, labels, causes, members } = incident, isOwn = isWatched(monitor);
    update("state", ...tagsOf(incident), muted(monitor));
    update("title", incident.message);
    const ending = incident.ending ? `${incident.ending} at ${when(incident.ended)}` : "";
    const cells = Object.entries(incident.row ?? {}).map(([name, cell]) => `${name}: ${cell}`);
    update("about", [`Started ${timesOf(incident)}`, ending, ...cells].filter(Boolean).join(" · "));
    update("buttons",
      ackButton(incident, true),
      isOwn && silenceButton(monitor, { ...labels, ...(causes?.length === 1 && !members.length ? causes[0].labels : {}) }),
      isOwn && incident.kind === "anomaly" && !members.length && expectedButton(incident, actions));
    byId("viewer").hidden = !series;
    if (series) drawChart(series, asked);
    update("parts", ...partsOf(incident, asked));
    const others = series?.incidents?.filter((own) => own.incident !== incident.incident) ?? [];
    update("facts",
      members.length && card("Incidents in this summary", members.map((own) => incidentRow(own, ackButton(own)))),
      actions.length && card("Actions", actions.map(actionRow)),
      card("Alerts and deliveries", incident.alerts.map((alert) => alertRow(alert, incident))),
      others.length && card("Other incidents of this series", others.map((own) => incidentRow(own))));
    return incident.message;
  },
};

export const seriesPage = {
  section: "subject",
  tab: "to-search",
  async load(asked) {
    const series = await loadChart(asked.series, asked);
    if (series.why) throw new Refusal(404, series.why);
    return series;
  },
  draw(series, asked) {
    const open = series.incidents.find((own) => own.open);
    update("state", open && badge(open.severity), muted(series.monitor));
    update("title", series.name);
    update("about");
    update("buttons", isWatched(series.monitor) && silenceButton(series.monitor, series.labels));
    byId("viewer").hidden = false;
    drawChart({ ...series, name: series.metric }, asked);
    update("parts");
    update("facts", card("Incidents", series.incidents.length ? series.incidents.map((own) => incidentRow(own)) : [note("None in the last two weeks.")]));
    return series.name;
  },
};

function partsOf({ incident, charts, causes }, { zoom }) {
  const link = ({ series }) => url({ incident, column: series, zoom }), parts = charts.filter(({ share }) => share !== null);
  if (causes?.length === 0 && charts.length) return [note("No slice stands out: the whole is affected alike.")];
  if (!parts.length) return [];
  return [
    note(causes ? "Each cause's share of the change:" : "Each column's share of the score:"),
    shareBars(parts.map((own) => [own.name, own.share, link(own)])),
    ...charts.filter(({ share }) => share === null).map((own) => element("a", { href: link(own) }, `Chart ${own.name}`)),
  ];
}

function alertRow(alert, { alerts }) {
  const state = alert.status === "resolved" ? tag("resolved", "resolved") : "acknowledged" in alert ? tag("quiet", "notice") : badge(alert.severity);
  const unsent = alert.withheld_by ? "Not sent: it was silenced or expected."
    : alerts[0].status === "resolved" ? "Not sent: it began in the history that was learnt at the start." : "Not sent: no sink takes it.";
  return row(element("div", {},
    bar(state, !("acknowledged" in alert) && muted(when(alert.time))),
    element("p", { className: "message" }, alert.message),
    ...(alert.deliveries.length ? alert.deliveries.map(deliveryLine) : [note(unsent)])));
}

function deliveryLine({ sink, state, at, summary, refusal }) {
  const failure = refusal ?? service.sinks.find(({ name }) => name === sink)?.failure;
  const outcome = state === "delivered" ? muted(at ? `delivered ${when(at)}` : "delivered")
    : element("span", { className: failure ? "error" : "muted" }, `${state === "refused" ? "refused" : "not delivered yet"}${failure ? `: ${failure}` : ""}`);
  return bar(element("b", {}, `→ ${sink}`), outcome, summary && element("a", { href: url({ incident: summary }) }, "in a summary"));
}
