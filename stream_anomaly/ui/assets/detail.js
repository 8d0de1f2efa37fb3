// What is known of the chosen incident, below its chart.

import { link } from "address";
import { badge, byId, element, shareBars } from "dom";

export function drawDetail(incident, clock) {
  byId("detail").hidden = !incident;
  if (!incident) return;
  const history = element("p", { className: "muted" }, `Started ${clock.format(incident.start)}${outcome(incident, clock)}. `);
  if (incident.successor) history.append(element("a", { href: link({ incident: incident.successor }) }, "Show that one"));
  const parts = [element("p", {}, badge(incident.severity), incident.description), history];
  if (incident.shares) parts.push(element("p", { className: "muted" }, "Each column's share of the score:"), shares(incident, incident.shares));
  if (incident.causes) parts.push(element("p", { className: "muted" }, "Each cause's share of the change:"), shares(incident, incident.causes));
  byId("detail").replaceChildren(...parts);
}

function outcome({ ending, end, lasted }, clock) {
  if (ending) return `; lasted ${lasted}; ${ending} at ${clock.format(end)}`;
  return lasted && `; ${lasted}`;
}

// A part is a name, a share, and its chart's name if that is another; null where it has none.
function shares(incident, parts) {
  return shareBars(parts.map(([name, share, column = name]) => [name, share, column && link({ incident: incident.id, column })]));
}
