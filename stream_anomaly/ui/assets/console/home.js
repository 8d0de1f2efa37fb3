// The first page: open and recent incidents, and how the monitors, the source and the sinks stand.

import { ackButton } from "actions";
import { url } from "address";
import { get } from "api";
import { amount, element } from "dom";
import { ago, counted, incidentRow, more, note, pageSize, row, searchBox, sentence, service, tag, update, when } from "parts";

const showSearch = searchBox("filter", "#open a, #recent a");

export const homePage = {
  section: "home",
  tab: "to-home",
  load: ({ search }) => Promise.all([["open", "open"], ["resolved", "recent"]].map(([status, name]) =>
    get("incidents", { status, search, limit: pageSize(name) + 1 }))),
  draw([open, recent], { search }) {
    const handled = service.open - service.unhandled, isJudging = service.monitors.every(({ state }) => state === "judging");
    showSearch(search);
    update("headline", service.open ? counted(service.open, "open incident") + (handled ? `, ${amount(handled)} handled` : "") : "No open incidents");
    const calm = isJudging ? "All monitors are judging, and find nothing amiss." : "Not all monitors are judging; see their states.";
    list("open", open, (own) => incidentRow(own, ackButton(own)), search ? "None matches." : calm);
    list("recent", recent, (own) => incidentRow(own), search ? "None matches." : "None in the last two weeks.");
    update("monitors", ...service.monitors.map(monitorRow));
    const judged = service.watermark ? `Rows are judged up to ${when(service.watermark)} (${ago(service.watermark)})` : "No rows yet";
    update("ends", row(described("div", {}, service.source, judged)), ...service.sinks.map(sinkRow));
    return "Incidents";
  },
};

function list(name, incidents, draw, none) {
  update(name, ...incidents.slice(0, pageSize(name)).map(draw), !incidents.length && note(none), incidents.length > pageSize(name) && more(name));
}

function described(kind, properties, name, ...lines) {
  return element(kind, properties, element("b", {}, name), ...lines.filter(Boolean).map(note));
}

function monitorRow({ name, state, why, series, learning, incidents }) {
  const figures = [`${amount(series)} series`, learning && `${amount(learning)} learning`, incidents && `${amount(incidents)} open`];
  const href = url({ page: "search", monitor: name });
  return row(described("a", { href }, name, figures.filter(Boolean).join(" · "), why), tag(state, state));
}

function sinkRow({ name, waiting, refused, failure }) {
  const backlog = [waiting && `${amount(waiting)} waiting`, refused && `${amount(refused)} refused`].filter(Boolean).join(" · ");
  return row(described("div", {}, name, backlog, failure && sentence(failure)), failure ? tag("failing", "failing") : tag("delivered", "no failures"));
}
