// The address of each view: `#/runs/<id>?status=…`. A fragment works under any path prefix.

export function href(parts, query = {}) {
  return `#/${parts.map(encodeURIComponent).join("/")}${toQuery(query)}`;
}

/** A list repeats its name. */
export function toQuery(query) {
  const pairs = Object.entries(query).flatMap(([name, given]) => [given].flat().map((value) => [name, value]));
  const search = new URLSearchParams(pairs.filter(([, value]) => value != null && value !== ""));
  return search.size ? `?${search}` : "";
}

export function currentRoute() {
  const [, path, search] = /^#?\/?([^?]*)(.*)$/.exec(location.hash);
  const [section, name] = path.split("/");
  return {
    section: section || "runs",
    // Unlike decodeURIComponent, this takes a stray "%" in a typed address as it is.
    name: name && new URLSearchParams(`name=${name.replace(/[&+]/g, encodeURIComponent)}`).get("name"),
    query: Object.fromEntries(new URLSearchParams(search)),
    search: new URLSearchParams(search), // For a name that is repeated.
  };
}

export function go(parts) {
  location.hash = href(parts);
}

/** Puts a view's filters into its address, without a new entry in the browser's history. */
export function replaceRoute(address) {
  history.replaceState(history.state, "", address);
}

/** Keeps a part of the view with this entry of the browser's history, for Back and for a reload. */
export function remember(name, value) {
  history.replaceState({ ...history.state, [name]: value }, "");
}

export function recall(name) {
  return history.state?.[name];
}
