// Acknowledging, silencing and marking as expected; the list of those actions; and undoing them.

import { url } from "address";
import { get, send, signOut } from "api";
import { byId, element } from "dom";
import { ACTION_NAMES, ago, bar, button, listed, more, muted, note, pageSize, row, sentence, service, tag, update, when } from "parts";

const NAME = "stream-anomaly name";
const ANY_LABELS = "_labels"; // the key of a query, whose series each have labels of their own
const TOAST_FOR = 15_000;
const ownName = () => localStorage.getItem(NAME) ?? "";
let toastTimer, prefilled = {};

function toast(...children) {
  byId("toast").replaceChildren(...children);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), TOAST_FOR);
}

async function attempt(work) {
  try {
    await work();
  } catch (error) {
    toast(error.status ? sentence(error.message) : "The service did not answer, so this may not have been done.");
  }
  await service.refresh();
}

const undo = (action) => attempt(async () => (await send("DELETE", `actions/${action.id}`), toast("Undone.")));
const confirm = (text, action) => toast(text, element("button", { onclick: () => undo(action) }, "Undo"));

function mark({ incident }, kind, text) {
  return attempt(async () => confirm(text, await send("POST", `incidents/${incident}/${kind}`, { by: ownName() })));
}

// Each of these two gives way to its undoing, under the same key, so the focus stays.
export function ackButton(incident, primary = false) {
  const key = `ack-${incident.incident}`;
  if (!service.actions || !incident.open) return null;
  if (incident.acknowledged) return button(key, "Unacknowledge", () => undo(incident.action));
  return incident.action ? null : button(key, "Acknowledge", () => mark(incident, "ack", "Acknowledged."), primary);
}

export function expectedButton(incident, actions) {
  const key = `expected-${incident.incident}`, marked = actions.find(({ kind, ended }) => kind === "expected" && !ended);
  if (marked) return button(key, "Unmark as expected", () => undo(marked));
  return button(key, "Mark as expected", () => mark(incident, "expected", "The like will no longer page."));
}

export const silenceButton = (monitor, labels) => button("open-silence", "Silence…", () => openSilence(monitor, labels));

export function actionRow(action) {
  const scope = [action.monitor ?? "all monitors", listed(action.labels)].filter(Boolean).join(" for ");
  const subject = action.incident ? element("a", { href: url({ incident: action.incident }) }, `An incident of ${scope}`) : scope;
  const times = [
    `${action.by ? `by ${action.by}, ` : ""}${when(action.time)}`,
    action.start > action.time && `from ${when(action.start)}`,
    action.ended ? `ended ${when(action.ended)}` : action.end && `until ${when(action.end)} (${ago(action.end)})`,
  ];
  const text = element("div", {},
    element("p", {}, subject, action.comment && `: ${action.comment}`),
    bar(tag(action.ended ? "learning" : "quiet", ACTION_NAMES[action.kind]), muted(times.filter(Boolean).join(" · "))));
  return row(text, !action.ended && button(`undo-${action.id}`, action.kind === "silence" ? "End" : "Undo", () => undo(action)));
}

export const actionsPage = {
  section: "actions",
  tab: "to-actions",
  load: () => get("actions", { all: true }),
  draw(actions) {
    const lists = [["in-force", (own) => !own.ended, "None is in force."], ["ended", (own) => own.ended, "None yet."]];
    for (const [name, belongs, none] of lists) {
      const own = actions.filter(belongs);
      update(name, ...own.slice(0, pageSize(name)).map(actionRow), !own.length && note(none), own.length > pageSize(name) && more(name));
    }
    if (byId("own-name").value !== ownName()) byId("own-name").value = ownName();
    return "Silences";
  },
};

function openSilence(monitor, labels) {
  const options = service.monitors.map(({ name }) => new Option(name, name, false, name === monitor));
  byId("monitor").replaceChildren(new Option("all monitors", ""), ...options);
  byId("duration").value = byId("comment").value = byId("silence-error").textContent = "";
  [prefilled, byId("by").value] = [labels, ownName()];
  drawLabels(labels);
  byId("silence").showModal();
}

// An empty box means any value, unless the series itself has an empty one.
function drawLabels(values) {
  const chosen = service.monitors.filter(({ name }) => [name, ""].includes(byId("monitor").value));
  const given = new Map(Object.entries(values));
  const names = chosen.flatMap(({ labels }) => labels).flatMap((name) => (name === ANY_LABELS ? Object.keys(prefilled) : name));
  byId("labels").replaceChildren(...[...new Set(names)].map((name) => {
    const box = element("input", { value: given.get(name) ?? "", placeholder: prefilled[name] === "" ? "(empty)" : "any", autocapitalize: "off" });
    box.dataset.label = name;
    return element("label", {}, name, box);
  }));
}

function typedLabels() {
  const pairs = [...byId("labels").querySelectorAll("input")].map((box) => [box.dataset.label, box.value]);
  return Object.fromEntries(pairs.filter(([name, text]) => text || prefilled[name] === ""));
}

byId("silence-form").addEventListener("submit", async (event) => {
  event.preventDefault();
  const [monitor, duration, comment, by] = ["monitor", "duration", "comment", "by"].map((id) => byId(id).value);
  localStorage.setItem(NAME, by);
  try {
    const action = await send("POST", "silences", { monitor: monitor || undefined, labels: typedLabels(), duration: duration || byId("duration").placeholder, comment, by });
    byId("silence").close();
    confirm(`Silenced until ${when(action.end)}.`, action);
    await service.refresh();
  } catch (error) {
    byId("silence-error").textContent = error.status ? sentence(error.message) : "The service did not answer.";
  }
});
byId("monitor").addEventListener("change", () => drawLabels(typedLabels()));
byId("cancel").addEventListener("click", () => byId("silence").close());
byId("new-silence").addEventListener("click", () => openSilence(service.monitors[0].name, {}));
byId("own-name").addEventListener("input", (event) => localStorage.setItem(NAME, event.target.value));
byId("sign-out").addEventListener("click", () => (signOut(), location.reload()));
