import { useMemo, useState } from "preact/hooks";
import { dayAndClock, duration, matches, plural, roughly } from "../format";
import { useConnection } from "../hooks";
import { Empty } from "../parts/Banner";
import { byColumn, Columns } from "../parts/Columns";
import { Pager } from "../parts/Footer";
import { IconButton } from "../parts/Icon";
import { Rows } from "../parts/Rows";
import { Sentence } from "../parts/Sentence";
import { Choice, Filters, Progress, Search, Views } from "../parts/Toolbar";
import type { Counts, Session, Status, View } from "../protocol";
import { Scrubber } from "../timeline/Scrubber";
import { EntryDetail } from "./EntryDetail";
import { EntryCard, EntryRow, Lanes } from "./EntryViews";
import { type Grouping, momentsOf, OUTSIDE, sessionScale, standingOf } from "./entries";
import { costOf, tokensOf } from "./spend";

const PAGE = 100;

export function SessionView({ session, onBack }: { session: Session; onBack?(): void }) {
  const { selected } = useConnection().selection;
  const scale = useMemo(() => sessionScale(session), [session]);
  const [view, setView] = useState<View>(scale ? "timeline" : "list");
  const [wanted, setWanted] = useState<Grouping>("task");
  const [at, setAt] = useState<number | null>(null);
  const [filter, setFilter] = useState({ status: null as Status | null, search: "", offset: 0 });
  const refine = (some: Partial<typeof filter>) => setFilter({ ...filter, offset: 0, ...some });

  const hasTasks = session.taskUnits.length > 0;
  const by = hasTasks ? wanted : "prompt";
  const units = by === "task" ? session.taskUnits : session.promptUnits;
  const moments = useMemo(() => momentsOf(units), [units]);
  const { entries, rest, whole } = useMemo(() => standingOf(session, by, at), [session, by, at]);

  const counts: Counts = {};
  for (const { status } of entries) counts[status] = (counts[status] ?? 0) + 1;
  const found = entries.filter(
    ({ status, subject, unit }) =>
      (!filter.status || status === filter.status) &&
      matches(filter.search, unit.id, subject, unit.description, unit.owner, ...(unit.files ?? [])),
  );
  const paged = found.slice(filter.offset, filter.offset + PAGE);
  const shown = view === "board" ? byColumn(paged) : [...paged, ...rest];
  const opened = [...entries, ...rest].find(({ key }) => key === selected);

  const errors = whole.calls.filter((call) => call.error).length;
  const unplanned = costOf(rest.find(({ key }) => key === OUTSIDE)?.replies ?? []);
  const figures = [
    session.project,
    session.start && dayAndClock(session.start),
    scale && duration((at ?? scale.end) - scale.start),
    plural(whole.calls.length, "tool call"),
    errors && plural(errors, "error"),
    whole.replies.length && `${roughly(tokensOf(whole.replies))} tokens`,
    costOf(whole.replies),
    by === "task" && unplanned.includes("$") && `${unplanned} of it outside any task`,
  ];
  const context = { scale, at, by, agents: session.agents };

  return (
    <>
      <div class="nbt-header">
        {onBack && (
          <span class="nbt-back">
            <IconButton icon="left" label="All sessions" onClick={onBack} />
          </span>
        )}
        <strong class="nbt-name nbt-heading" title={`${session.title}\n${session.id}`}>
          {session.title}
        </strong>
        {by === "task" && <Progress counts={counts} />}
        <Views view={view} onChange={setView} />
        <div class="nbt-muted nbt-figures">{figures.filter(Boolean).join(" · ")}</div>
      </div>
      <div class="nbt-toolbar">
        {by === "task" && (
          <Filters
            counts={counts}
            status={filter.status}
            onChange={(status) => refine({ status })}
          />
        )}
        {!hasTasks && (
          <span class="nbt-muted nbt-why">
            <Sentence text={session.whyNoTasks} />
          </span>
        )}
        {hasTasks && session.promptUnits.length > 0 && (
          <Choice
            label="Group by"
            value={by}
            onChange={(value) => {
              setWanted(value as Grouping);
              refine({ status: null });
            }}
          >
            <option value="task">By task</option>
            <option value="prompt">By prompt</option>
          </Choice>
        )}
        <Search
          label={`Search ${by}s`}
          value={filter.search}
          onChange={(search) => refine({ search })}
        />
      </div>
      <div class="nbt-body">
        <div class="nbt-content">
          <Rows keys={shown.map(({ key }) => key)} topic={JSON.stringify([view, by, filter])}>
            <div class="nbt-timeline">
              {scale && (
                <Scrubber
                  scale={scale}
                  at={at}
                  moments={moments}
                  endWord="Latest"
                  onChange={setAt}
                />
              )}
              {!scale && view === "timeline" && (
                <Empty title="This log records no times">The list still holds its work.</Empty>
              )}
              {!found.length && entries.length > 0 && (
                <Empty title={`No ${by} matches`}>Clear the search or the filter.</Empty>
              )}
              {view === "board" ? (
                <Columns
                  items={paged}
                  card={(e) => <EntryCard key={e.key} entry={e} {...context} />}
                />
              ) : (
                <ul aria-label={by === "task" ? "Plan" : "Prompts"}>
                  {shown.map((share) => {
                    const Line = view === "timeline" ? Lanes : EntryRow;
                    return <Line key={share.key} share={share} {...context} />;
                  })}
                </ul>
              )}
            </div>
          </Rows>
          <Pager
            offset={filter.offset}
            size={PAGE}
            total={found.length}
            onChange={(offset) => refine({ offset })}
          />
        </div>
        {opened && <EntryDetail key={opened.key} share={opened} {...context} />}
      </div>
    </>
  );
}
