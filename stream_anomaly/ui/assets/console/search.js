// The list of all series.

import { url } from "address";
import { get } from "api";
import { amount, badge, element } from "dom";
import { more, note, pageSize, row, searchBox, update } from "parts";

const showSearch = searchBox("words", "#series a");

export const searchPage = {
  section: "search",
  tab: "to-search",
  focus: "words",
  load: ({ search, monitor }) => get("series", { search, monitor, limit: pageSize("rows") }),
  draw({ total, series }, { search, monitor }) {
    showSearch(search);
    update("found", `${amount(total)} series${monitor ? ` of ${monitor}` : ""}`);
    const rows = series.map(({ id, name, firing }) => row(element("a", { href: url({ series: id }) }, name), firing && badge(firing)));
    update("series", ...rows, !total && note(search ? "None matches." : "None has had a point yet."), total > series.length && more("rows"));
    return "Series";
  },
};
