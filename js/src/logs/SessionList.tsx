import { useEffect, useState } from "preact/hooks";
import { count, dayAndClock, duration, plural, zone } from "../format";
import { useAnswer, useConnection } from "../hooks";
import { Banner, Empty } from "../parts/Banner";
import { Pager } from "../parts/Footer";
import { Icon, IconButton } from "../parts/Icon";
import { Phrases } from "../parts/Phrases";
import { Handle, Item, Rows } from "../parts/Rows";
import { Search } from "../parts/Toolbar";
import { placeOf } from "./Hits";
import { Marked } from "./Marked";
import { nameOf, narrowedTo, OverviewCards, ShareParts, sharesOf } from "./Overview";
import type { Column, LogsFrame, SessionRow } from "./protocol";
import { costText } from "./spend";

const COLUMNS: Record<Column, string> = {
  title: "Session",
  project: "Project",
  agent: "Agent",
  start: "Started",
  time: "Worked",
  tasks: "Tasks",
  calls: "Calls",
  errors: "Errors",
  cost: "Cost",
  part: "Of that",
};
// A search reads every log, so it waits for a pause in the typing.
const TYPING_PAUSE = 250;

function useSettled(text: string): string {
  const [settled, setSettled] = useState(text);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(text), TYPING_PAUSE);
    return () => clearTimeout(timer);
  }, [text]);
  return text && settled;
}

/** The overview and all sessions, or the sessions of a search or of one share of the overview. */
export function SessionList({ frame }: { frame: LogsFrame }) {
  const connection = useConnection();
  const { search: typed, share, sort: order, page: pageNumber } = connection.selection;
  const { overview, pageSize } = frame;
  const search = useSettled(typed.trim() && typed);
  const named = order.replace("-", "");
  const isSorted = Object.hasOwn(COLUMNS, named);
  const sort = isSorted ? (named as Column) : "start";
  const ascending = isSorted && named === order;
  const offset = Math.max(0, Math.trunc(Number(pageNumber)) - 1 || 0) * pageSize;
  const query = { search, share, sort, ascending, offset };

  const isNarrowed = !!(search || share);
  const isPushed = !isNarrowed && !isSorted && !offset;
  const listed = useAnswer(isPushed ? null : { type: "sessions", ...query });
  // The first page of a search comes quickly, and its counts after it.
  const counted = useAnswer(
    search && listed.current ? { type: "sessions", ...query, counted: true } : null,
  );
  const latest = (search && counted.current && counted.value) || listed.value;
  const page = (!isPushed && latest) || frame.page;
  const isBusy = (!isPushed && !listed.current) || search.trim() !== typed.trim();
  const shares = overview ? sharesOf(overview) : [];
  const chosen = shares.find(({ key }) => key === share);
  const above = shares.find(({ parts }) => chosen && parts?.includes(chosen));
  const unneeded = [!chosen?.cost && "part", (overview?.agents ?? 0) < 2 && "agent"];
  const columns = (Object.keys(COLUMNS) as Column[]).filter((c) => !unneeded.includes(c));
  const trouble = !isPushed && (listed.error || page.warning);

  function sortBy(column: Column) {
    const rises = column === sort ? !ascending : ["title", "project", "agent"].includes(column);
    connection.select({ sort: rises ? column : `-${column}` });
  }

  const figures = isNarrowed
    ? [
        page.hasMore ? `${count(page.total)}+ sessions` : plural(page.total, "session"),
        chosen && !search && costText(chosen.cost, chosen.isPartial),
      ]
    : [
        plural(page.total, "session"),
        overview && costText(overview.total.cost, overview.total.isPartial),
        overview && plural(overview.calls, "tool call"),
        overview?.time && `${duration(overview.time)} of work`,
      ];
  return (
    <>
      <div class="nbt-header nbt-list-header">
        {isNarrowed && (
          <span class="nbt-back">
            <IconButton
              icon="left"
              label={above ? nameOf(above) : "Overview"}
              onClick={() =>
                connection.select({
                  search: "",
                  share: "",
                  sort: "",
                  ...(above && narrowedTo(above)),
                })
              }
            />
          </span>
        )}
        <strong class="nbt-name">{chosen ? nameOf(chosen) : share || "Sessions"}</strong>
        <span class="nbt-muted nbt-grow" role="status">
          {isBusy && typed ? "Searching…" : <Phrases items={figures} />}
        </span>
        <Search
          label="Search sessions"
          value={typed}
          onChange={(text) => connection.select({ search: text })}
        />
      </div>
      {trouble && <Banner tone="paused">{trouble}</Banner>}
      <div class="nbt-sessions" aria-busy={isBusy}>
        <Rows keys={page.rows.map(({ id }) => id)} topic={JSON.stringify([search, share, offset])}>
          {overview && !isNarrowed && !offset && <OverviewCards overview={overview} />}
          {overview && chosen && !search && !offset && (
            <ShareParts share={chosen} overview={overview} />
          )}
          {page.rows.length > 0 && (
            <fieldset class="nbt-session-columns" aria-label="Sort by">
              {columns.map((column) => (
                <button
                  key={column}
                  type="button"
                  data-cell={column}
                  data-rising={column === sort && ascending}
                  aria-pressed={column === sort}
                  title={column === "start" ? `Times are ${zone(frame.at)}` : undefined}
                  onClick={() => sortBy(column)}
                >
                  {COLUMNS[column]}
                  {column === sort && <Icon name="down" />}
                </button>
              ))}
            </fieldset>
          )}
          <ul aria-label="Sessions">
            {page.rows.map((row) => (
              <SessionLine key={row.id} row={row} columns={columns} search={search} />
            ))}
          </ul>
          {!page.rows.length && !isNarrowed && (
            <Empty title="No sessions in these logs">
              Give a transcript or its folder, or widen the filters.
            </Empty>
          )}
          {!page.rows.length && isNarrowed && (
            <Empty title="No session matches">
              {connection.transport.lacksText
                ? "This report holds titles, projects and tasks. Export it with --text to search all text."
                : "The search covers titles, projects, tasks, messages, tool calls and API errors."}
            </Empty>
          )}
        </Rows>
        <Pager
          offset={offset}
          size={pageSize}
          total={page.total}
          hasMore={page.hasMore}
          onChange={(to) => connection.select({ page: to ? String(to / pageSize + 1) : "" })}
        />
      </div>
    </>
  );
}

function SessionLine({
  row,
  columns,
  search,
}: {
  row: SessionRow;
  columns: Column[];
  search: string;
}) {
  const connection = useConnection();
  const { hit } = row;
  const open = () => connection.select({ session: row.id, selected: "", ...(hit && placeOf(hit)) });
  const cells = {
    project: row.project,
    agent: row.agent,
    start: row.start && dayAndClock(row.start),
    time: row.time && duration(row.time),
    tasks: row.tasks && `${count(row.completed)} of ${count(row.tasks)}`,
    calls: count(row.calls),
    errors: row.errors && count(row.errors),
    cost: costText(row.cost, row.isPartial),
    part: costText(row.part ?? null, row.isPartPartial),
  };
  return (
    <Item itemKey={row.id} kind="session" onOpen={open}>
      {columns.map((column) =>
        column === "title" ? (
          <div key={column} data-cell={column}>
            <Handle itemKey={row.id} text={row.title} />
          </div>
        ) : (
          <span
            key={column}
            class="nbt-clip"
            data-cell={column}
            data-label={cells[column] ? COLUMNS[column] : undefined}
          >
            {cells[column] || ""}
          </span>
        ),
      )}
      {hit && (
        <div class="nbt-excerpt">
          {hit.count && <b>{count(hit.count)}×</b>} <Marked text={hit.excerpt} search={search} />
        </div>
      )}
    </Item>
  );
}
