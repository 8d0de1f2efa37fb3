// The console: shows the page that the address names, and keeps it up to date.

import { actionsPage } from "actions";
import * as address from "address";
import * as api from "api";
import { Clock } from "clock";
import { byId, element } from "dom";
import { homePage } from "home";
import { heading, sentence, service, update, when } from "parts";
import { searchPage } from "search";
import { incidentPage, seriesPage } from "subject";

const REFRESH_EVERY = 5000;
const scrolled = new Map(); // how far down each page was left, for Back
let timer, running = null, again = false, shown = null;

const pageOf = ({ incident, series, page }) =>
  incident ? incidentPage : series ? seriesPage : page === "search" ? searchPage : page === "actions" ? actionsPage : homePage;

// One round of requests at a time, however fast the reader types. Resolves when the page is up to date.
function refresh() {
  again = true;
  return (running ??= (async () => {
    clearTimeout(timer);
    while (again) (again = false), await render();
    running = null;
    timer = setTimeout(() => document.hidden || refresh(), REFRESH_EVERY);
  })());
}

async function render() {
  const { code, ...asked } = address.read(), page = pageOf(asked);
  if (code) address.replace({ code: "" }), await signIn(code, "This link has expired; print a new one.");
  if (!api.isSignedIn()) return show("sign-in", "Sign in", null, "secret");
  const hash = location.hash, [overview, content] = await Promise.allSettled([api.get("overview"), page.load(asked)]);
  if (hash !== location.hash) return void (again = true);
  const failure = overview.reason ?? content.reason;
  if (failure?.status === 401) return api.signOut(), location.reload();
  if (overview.value) adopt(overview.value);
  const isStale = Boolean(failure && (overview.reason || !(failure.status < 500)));
  document.body.classList.toggle("stale", isStale);
  if (isStale) return warn(failure.status ? sentence(failure.message) : `The service does not answer.${service.now ? ` This is how it stood at ${when(service.now)}.` : ""}`);
  const failing = service.sinks.filter(({ failure }) => failure).map(({ name, failure }) => `Alerts are not reaching ${name}: ${failure}`);
  warn(service.trouble, ...failing, service.scores?.trouble);
  if (failure) return update("missing-why", sentence(failure.message)), show("missing", "Not found", page.tab);
  reveal(page.section); // before a chart is drawn, which needs its width
  show(page.section, page.draw(content.value, asked), page.tab, page.focus);
}

function adopt(overview) {
  Object.assign(service, overview, { clock: new Clock(overview.zone) });
  update("clock", `${when(service.now)} ${service.timezone}`);
  byId("to-actions").hidden = !service.actions;
}

const warn = (...texts) => update("troubles", ...texts.filter(Boolean).map((text) => element("p", {}, text)));
const reveal = (section) => [...document.querySelector("main").children].forEach((own) => (own.hidden = own.id !== section));

function show(section, title, tab, focus) {
  const { incident, series, monitor } = address.read(), place = [section, incident, series, monitor].join();
  reveal(section);
  document.title = `${service.unhandled ? `(${service.unhandled}) ` : ""}${title} · stream-anomaly`;
  document.querySelector("nav").hidden = !tab;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.id === tab ? "page" : null;
  if (place === shown) return;
  byId("silence").close();
  (focus && matchMedia("(pointer: fine)").matches ? byId(focus) : heading()).focus({ preventScroll: true });
  scrollTo(0, scrolled.get((shown = place)) ?? 0);
}

async function signIn(secret, refusal) {
  try {
    await api.signIn(secret);
    byId("sign-in-error").textContent = byId("secret").value = "";
  } catch (error) {
    const isWrong = error.status === 401 || /[^ -~]/.test(secret);
    byId("sign-in-error").textContent = isWrong ? refusal : error.status ? sentence(error.message) : "The service does not answer.";
  }
}

byId("sign-in-form").addEventListener("submit", async (event) => {
  event.preventDefault();
  await signIn(byId("secret").value.trim().split("#code=").at(-1), "This is neither the token nor a link that is still valid.");
  refresh();
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input, select, dialog *")) return;
  event.preventDefault();
  const box = document.querySelector("main > :not([hidden]) input[type=search]");
  box ? box.focus() : byId("to-search").click();
});
addEventListener("hashchange", refresh);
addEventListener("scroll", () => running || scrolled.set(shown, scrollY), { passive: true });
document.addEventListener("visibilitychange", () => document.hidden || refresh());
api.onSessionChange(() => location.reload());
history.scrollRestoration = "manual";
service.refresh = refresh;
refresh();
