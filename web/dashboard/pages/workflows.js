// The workflows that the server has loaded, and what each takes.

import { api } from "../base/api.js";
import { h } from "../base/dom.js";
import { askToStart } from "../forms/commands.js";
import { isGroup, resolve, typeName } from "../forms/schema.js";
import { commandButton, NOT_ALLOWED, watchDenied } from "../widgets/commands.js";
import { keepShowing } from "../widgets/listing.js";
import { empty, loading } from "../widgets/notices.js";
import { countLinks, workflowLink } from "../widgets/status.js";
import { facts } from "../widgets/values.js";

export function workflowsPage({ signal }) {
  const cards = h("div.cards", { tabindex: -1 }, loading());
  const denied = watchDenied(signal, api.denied, () => refresh());
  const refresh = keepShowing(signal, cards, async () => {
    const [definitions, counts] = await Promise.all([api.workflows(), api.counts().catch(() => [])]);
    const start = ({ name }) => {
      const why = denied.has(`start/${name}`) && NOT_ALLOWED;
      return commandButton("Start", { class: "small", "aria-label": `Start ${name}`, why, onclick: () => askToStart(definitions, denied, name) });
    };
    if (!definitions.length) return empty("No workflows", "The server has loaded none that you may see.");
    return definitions.map((definition) => card(definition, counts, start(definition)));
  });
  return [h("div.heading", null, h("h1", null, "Workflows")), cards];
}

function card({ name, description, input, signals, any_signal, updates, queries }, counts, start) {
  const schema = resolve(input, input);
  const own = counts.filter(({ workflow }) => workflow === name);
  return h(
    "section.card",
    { key: name },
    h("header", null, h("h2.push", null, workflowLink(name)), start),
    h(
      "div.details",
      null,
      description && h("p", null, description.split("\n\n")[0]),
      facts({
        Input: isGroup(schema) ? Object.keys(schema.properties).join(", ") : typeName(schema),
        Signals: [...Object.keys(signals), ...(any_signal ? ["any name"] : [])].join(", ") || "none",
        Updates: Object.keys(updates).join(", "),
        Queries: Object.keys(queries).join(", "),
      }),
    ),
    h("footer", null, countLinks(own, { workflow: name })),
  );
}
