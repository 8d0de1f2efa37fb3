// Builds elements. Text from the data enters the page only as text nodes, and never reaches plotly.

// Plotly's script is large and comes last, so that the rest of the page shows first.
export const plotlyLoaded = new Promise((done) => (window.Plotly ? done() : addEventListener("load", done)));

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const amount = (number) => number.toLocaleString("en");
export const badge = (severity) => element("span", { className: `badge ${severity}` }, severity);

// A part is a name, a share, and perhaps the address of its chart.
export function shareBars(parts) {
  const bars = parts.toSorted((a, b) => b[1] - a[1]).flatMap(([name, share, href]) => [
    href ? element("a", { href }, name) : element("b", {}, name),
    element("i", { style: `width: ${100 * Math.min(Math.max(share, 0), 1)}%` }),
    element("span", {}, `${Math.round(100 * share)}%`),
  ]);
  return element("div", { className: "shares" }, ...bars);
}

// Scrolls the list alone; scrollIntoView would move the page too.
export function scrollWithin(list, item) {
  const outer = list.getBoundingClientRect(), inner = item.getBoundingClientRect();
  list.scrollTop += Math.min(inner.top - outer.top, 0) || Math.max(inner.bottom - outer.bottom, 0);
}
