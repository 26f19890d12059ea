import { handles } from "../focus";
import { useConnection } from "../hooks";
import { Handle } from "../parts/Rows";
import { StatusMark, WORDS } from "../parts/StatusMark";
import type { State } from "../protocol";
import type { ResultCells, ResultColumn, ResultsPage, ResultsQuery } from "./protocol";

const FILTER_HELP = "Text to find, or a comparison: >0.5, <=3, =yes, !=no. A lone = finds gaps.";

interface Props {
  page: ResultsPage;
  query: ResultsQuery;
  onRefine(some: Partial<ResultsQuery>): void;
}

const labelOf = ({ name, side }: ResultColumn) => (side ? `${side} ${name}` : name);

export function ResultsTable({ page: { columns, rows }, query, onRefine }: Props) {
  const { sort, descending, filters } = query;
  const order = descending ? "descending" : "ascending";

  /** Up, then down, then as at first. */
  function sortBy(key: string) {
    const again = key === sort;
    onRefine({ sort: again && descending ? null : key, descending: again && !descending });
  }

  return (
    <table class="nbt-grid nbt-results" aria-label="Results">
      <thead>
        <tr>
          {columns.map((column) => (
            <th
              key={column.key}
              scope="col"
              aria-sort={column.key === sort ? order : undefined}
              data-numeric={column.numeric}
              data-side={column.side}
            >
              <button
                type="button"
                aria-label={`Sort by ${labelOf(column)}`}
                title={labelOf(column)}
                onClick={() => sortBy(column.key)}
              >
                {column.side && <kbd>{column.side}</kbd>}{" "}
                <span class="nbt-clip">{column.name}</span>
                {column.key === sort && (descending ? "↓" : "↑")}
              </button>
              <input
                aria-label={`Filter by ${labelOf(column)}`}
                title={FILTER_HELP}
                placeholder="Filter"
                maxLength={200}
                value={filters[column.key] ?? ""}
                onInput={({ currentTarget }) =>
                  onRefine({ filters: { ...filters, [column.key]: currentTarget.value } })
                }
              />
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rows.map((row) => (
          <Line key={row.id} row={row} columns={columns} />
        ))}
      </tbody>
    </table>
  );
}

function Line({ row, columns }: { row: ResultCells; columns: ResultColumn[] }) {
  const connection = useConnection();
  const selected = connection.selection.selected === row.id;

  function onClick(event: MouseEvent) {
    if (event.detail > 1) return;
    handles(event.currentTarget as Element)[0]?.focus({ preventScroll: true });
    connection.select({ selected: selected ? "" : row.id });
  }

  function content({ key, name }: ResultColumn, cell: string) {
    if (key === "subject") return <Handle itemKey={row.id} text={cell} />;
    if (name === "status" && cell in WORDS) return <StatusMark state={cell as State} />;
    return cell;
  }

  return (
    <tr data-key={row.id} aria-current={selected || undefined} onClick={onClick}>
      {columns.map((column, place) => {
        const cell = row.cells[place] ?? "";
        return (
          <td
            key={column.key}
            title={cell.length > 20 ? cell : undefined}
            data-numeric={column.numeric}
            data-side={column.side}
            data-changed={row.changed?.includes(place) || undefined}
          >
            {content(column, cell)}
          </td>
        );
      })}
    </tr>
  );
}
