/** A page's selection, kept after the `#` of its address: for reloads, links and Back. */
import { NOTHING_SELECTED, type Selection, type Transport } from "../connection";

const FIELDS = Object.keys(NOTHING_SELECTED) as (keyof Selection)[];
// A change of these is a step that Back undoes. So is starting a search, but not typing on.
const STEPS = ["session", "share", "selected"] as const;
const nameOf = (field: keyof Selection) => (field === "selected" ? "task" : field);

function read(): Selection {
  const given = new URLSearchParams(location.hash.slice(1));
  const selection = { ...NOTHING_SELECTED };
  for (const field of FIELDS) selection[field] = given.get(nameOf(field)) ?? "";
  return selection;
}

export const inAddress: Pick<Transport, "open" | "share"> = {
  open(connection) {
    const take = () => connection.update({ selection: read() });
    take();
    addEventListener("popstate", take);
    return () => removeEventListener("popstate", take);
  },
  share(selection, isCompletion) {
    const [was, url] = [read(), new URL(location.href)];
    const given = FIELDS.filter((field) => selection[field]);
    url.hash = String(new URLSearchParams(given.map((field) => [nameOf(field), selection[field]])));
    const isStep =
      !was.search !== !selection.search || STEPS.some((field) => was[field] !== selection[field]);
    try {
      history[isStep && !isCompletion ? "pushState" : "replaceState"](null, "", url);
    } catch {
      // A page in a sandboxed frame has no address of its own, and works without one.
    }
  },
};
