// The address holds all that the reader has chosen, so that reload, Back and a copied link show the same view.

export const read = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export function url(choices) {
  const given = Object.entries(choices).filter(([, value]) => value);
  return new URL(`#${new URLSearchParams(given)}`, location.href).href;
}

// The address of a series or an incident. It keeps the search and the order of the table.
export function link(choice) {
  const { search, sort } = read();
  return url({ ...choice, search, sort });
}

// Changes the address without a new entry in the history. An empty value removes its name.
export const replace = (changes) => history.replaceState(null, "", url({ ...read(), ...changes }));

// The two times of a zoom that is written "from_to", or else null.
export function spanIn(zoom = "") {
  const span = zoom.split("_").map(Number);
  return span.length === 2 && span[0] < span[1] && span.every((time) => new Date(time).getTime() === time) ? span : null;
}
