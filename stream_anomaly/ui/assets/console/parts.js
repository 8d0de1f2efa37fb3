// What the console's pages have in common: times, rows, and redrawing without disturbing the reader.

import { read, replace, url } from "address";
import { amount, badge, byId, element } from "dom";

const PAGE = 50; // rows
const UNITS = [[86_400_000, "d"], [3_600_000, "h"], [60_000, "m"], [1000, "s"]];

// The latest overview with its `clock`, and `refresh`, which draws the page again.
export const service = {};

export const when = (text) => service.clock.formatWithWeekday(Math.floor(Date.parse(text) / 1000) * 1000);
export const counted = (count, noun) => `${amount(count)} ${noun}${count === 1 ? "" : "s"}`;
export const listed = (labels) => Object.entries(labels).map((pair) => pair.join("=")).join(", ");
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;
export const muted = (text) => element("span", { className: "muted" }, text);
export const note = (text) => element("p", { className: "muted" }, text);
export const tag = (tone, text) => element("span", { className: `badge ${tone}` }, text);
export const bar = (...children) => element("div", { className: "bar" }, ...children.filter(Boolean));
export const row = (...children) => element("div", { className: "row" }, ...children.filter(Boolean));
export const card = (title, rows) =>
  element("section", { className: "card" }, element("h2", {}, title), element("div", { className: "rows" }, ...rows));

export function ago(text) {
  const length = Date.parse(service.now) - Date.parse(text), [unit, name] = UNITS.find(([unit]) => Math.abs(length) >= unit) ?? UNITS[3];
  const span = `${Math.round(Math.abs(length) / unit)}${name}`;
  return length < 0 ? `in ${span}` : `${span} ago`;
}

// `key` tells it from the page's other buttons, so that it keeps the focus when the page is drawn again.
export function button(key, text, press, primary = false) {
  const onclick = ({ detail }) => detail > 1 || press(); // a double click's second half may land on another row
  return element("button", { id: key, className: primary ? "button primary" : "button", onclick }, text);
}

// Rows that are as before stay in place, and with them the focus and any selected text.
export function update(id, ...children) {
  const node = byId(id), before = [...node.childNodes], focused = document.activeElement, hadFocus = node.contains(focused);
  const fresh = children.filter(Boolean).map((own) => (typeof own === "string" ? new Text(own) : own));
  fresh.forEach((child, i) => (i < before.length ? renew(before[i], child) : node.append(child)));
  before.slice(fresh.length).forEach((child) => child.remove());
  if (!hadFocus || focused.isConnected) return;
  const same = [...node.querySelectorAll("a, button")].find((own) => (focused.id ? own.id === focused.id : own.href === focused.href));
  (same ?? heading()).focus({ preventScroll: true });
}

// A button that looks the same may now be for something else.
function renew(node, fresh) {
  if (!node.isEqualNode(fresh)) return node.replaceWith(fresh);
  const buttonsOf = (own) => [own, ...(own.querySelectorAll?.("button") ?? [])];
  const sources = buttonsOf(fresh);
  buttonsOf(node).forEach((own, i) => (own.onclick = sources[i].onclick));
}

export const heading = () => document.querySelector("main > :not([hidden]) h1");

// How many rows of a list the address asks for, and the button that asks for more.
export const pageSize = (name) => Math.min(Math.max(parseInt(read()[name]) || PAGE, 1), 9999);
export function more(name) {
  const made = button(`more-${name}`, "Show more", () => (replace({ [name]: pageSize(name) + 4 * PAGE }), service.refresh()));
  return element("p", {}, made);
}

// Keeps a search box and the address in step. Enter opens the first of the `results`.
export function searchBox(id, results) {
  const box = byId(id);
  let drawn = Promise.resolve();
  box.addEventListener("input", () => (replace({ search: box.value }), (drawn = service.refresh())));
  box.addEventListener("keydown", async (event) => {
    if (event.key === "Enter" && !event.isComposing) await drawn, document.querySelector(results)?.click();
  });
  return (search = "") => box.value !== search && (box.value = search);
}

export const ACTION_NAMES = { ack: "acknowledged", silence: "silenced", expected: "expected" };

export function tagsOf(incident) {
  const state = incident.open ? [badge(incident.severity)] : [tag("resolved", incident.reason ? "resolved" : "single event"), muted(incident.severity)];
  return [...state, incident.action && tag("quiet", ACTION_NAMES[incident.action.kind])];
}

export function timesOf(incident) {
  const started = `${when(incident.started)} (${ago(incident.started)})`;
  return incident.reason ? `${started} · lasted ${incident.lasted}` : started;
}

export function incidentRow(incident, ...rest) {
  const message = element("p", { className: "message" }, incident.message);
  const link = element("a", { href: url({ incident: incident.incident }) }, message, bar(...tagsOf(incident), muted(timesOf(incident))));
  return row(link, ...rest);
}
