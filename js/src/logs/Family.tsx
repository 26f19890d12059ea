import { plural } from "../format";
import { useConnection } from "../hooks";
import type { Session, SessionRow } from "./protocol";
import { costText } from "./spend";

/** Links to the session that this one was started from, and to those started from it. */
export function Family({ session: { row, family = [] } }: { session: Session }) {
  const connection = useConnection();
  const parent = family.find(({ id }) => id === row.parent);
  const children = family.filter((other) => other.parent === row.id);
  const link = ({ id, title }: SessionRow) => (
    <button
      type="button"
      class="nbt-link nbt-clip"
      title={id}
      onClick={() => connection.select({ session: id, selected: "" })}
    >
      {title}
    </button>
  );
  const priced = children.flatMap(({ cost }) => cost ?? []);
  const total = costText(
    priced.length ? priced.reduce((sum, cost) => sum + cost) : null,
    children.some(({ cost, isPartial }) => isPartial || cost === null),
  );
  return (
    <>
      {row.parent && (
        <p class="nbt-notice nbt-relative">
          <span>Started from</span>
          {parent ? (
            link(parent)
          ) : (
            <span class="nbt-clip">session {row.parent}, not shown here</span>
          )}
        </p>
      )}
      {children.length > 0 && (
        <details class="nbt-notice nbt-children">
          <summary>
            {plural(children.length, "session")} started from this one: {total}, not in its cost
          </summary>
          <ul>
            {children.map((child) => (
              <li key={child.id} class="nbt-relative">
                {link(child)}
                <span>{costText(child.cost, child.isPartial)}</span>
              </li>
            ))}
          </ul>
        </details>
      )}
    </>
  );
}
