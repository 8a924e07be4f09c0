// The address of each view: `#/runs/<id>?status=…`. A fragment works under any path prefix.

export function href(parts, query = {}) {
  const search = toQuery(query);
  return `#/${parts.map(encodeURIComponent).join("/")}${search}`;
}

export function toQuery(query) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== ""));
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
  };
}

export function go(parts, query) {
  location.hash = href(parts, query);
}
