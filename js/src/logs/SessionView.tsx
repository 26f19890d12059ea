import { useEffect, useMemo, useState } from "preact/hooks";
import { dayAndClock, duration, matches, plural, roughly, zone } from "../format";
import { useAnswer, useConnection } from "../hooks";
import { Banner, Empty } from "../parts/Banner";
import { byColumn, Columns } from "../parts/Columns";
import { Pager } from "../parts/Footer";
import { IconButton } from "../parts/Icon";
import { Phrases } from "../parts/Phrases";
import { Rows } from "../parts/Rows";
import { Sentence } from "../parts/Sentence";
import { Choice, Filters, Progress, Search, Views } from "../parts/Toolbar";
import type { Counts, Status, View } from "../protocol";
import { Scrubber } from "../timeline/Scrubber";
import { scaleOf } from "../timeline/scale";
import { Family } from "./Family";
import { Hits } from "./Hits";
import { LaneDetail } from "./LaneDetail";
import { callsOf, type Grouping, LaneBars, LaneCard, LaneRow } from "./LaneViews";
import type { Session } from "./protocol";
import { costOf, tokensOf } from "./spend";

const PAGE = 100;
const OUTSIDE = ":outside";
const PROMPT = "prompt:";

interface Props {
  session: Session;
  onBack?(): void;
  backLabel?: string;
}

export function SessionView({ session, onBack, backLabel = "All sessions" }: Props) {
  const connection = useConnection();
  const { selected, call } = connection.selection;
  const { row, latest, times } = session;
  // Only what was logged counts as busy: a call may wait all night for its permission.
  const scale = useMemo(
    () => (times.length > 1 ? scaleOf(times.map((time) => [time, time])) : null),
    [times],
  );
  const [wantedView, setView] = useState<View>(scale ? "timeline" : "list");
  const [wanted, setWanted] = useState<Grouping>(selected.startsWith(PROMPT) ? "prompt" : "task");
  const [at, setAt] = useState<number | null>(null);
  const [filter, setFilter] = useState({ status: null as Status | null, search: "", offset: 0 });
  const refine = (some: Partial<typeof filter>) => setFilter({ ...filter, offset: 0, ...some });

  const then = useAnswer(at === null ? null : { type: "asOf", session: row.id, at });
  const state = (at !== null && then.value) || latest;
  const toolCalls = useMemo(() => {
    const open = new Set(state.at === null ? [] : state.unanswered);
    const unanswered = { end: undefined, error: false, isPending: true };
    return session.toolCalls.map((call, n) => (open.has(n) ? { ...call, ...unanswered } : call));
  }, [session, state]);

  const hasTasks = latest.tasks.some((lane) => lane.state || lane.deleted);
  const by = hasTasks ? wanted : "prompt";
  // A prompt has no status to be filed under.
  const views: View[] = by === "task" ? ["list", "board", "timeline"] : ["list", "timeline"];
  const view = views.includes(wantedView) ? wantedView : "list";
  const lanes = by === "task" ? state.tasks : state.prompts;
  const listed = lanes.flatMap((lane) => (lane.state ? { ...lane, status: lane.state } : []));
  const rest = lanes.filter((lane) => !lane.state);

  const counts: Counts = {};
  for (const { status } of listed) counts[status] = (counts[status] ?? 0) + 1;
  const found = listed.filter(
    ({ status, id, subject, description, owner, files = [] }) =>
      (!filter.status || status === filter.status) &&
      matches(filter.search, id, subject, description, owner, ...files),
  );
  const paged = found.slice(filter.offset, filter.offset + PAGE);
  const shown = view === "board" ? byColumn(paged) : [...paged, ...rest];
  const opened = lanes.find(({ key }) => key === selected);

  // A link, a search or Back can lead to a lane of the other grouping, or to a call alone.
  useEffect(() => {
    if (selected.startsWith(PROMPT)) setWanted("prompt");
    else if (selected && selected !== OUTSIDE) setWanted("task");
    const holder =
      !selected && call && lanes.find((l) => callsOf(l, toolCalls).some((c) => c.id === call));
    if (holder) connection.select({ selected: holder.key, call }, true);
  }, [selected, call]);

  const outside = rest.find(({ key }) => key === OUTSIDE);
  const unplanned = outside ? costOf(outside.spend) : "";
  const figures = [
    row.project,
    row.start && `${dayAndClock(row.start)} ${zone(row.start)}`,
    scale && `${duration((state.at ?? scale.end) - scale.start)} elapsed`,
    plural(state.calls, "tool call"),
    state.errors && plural(state.errors, "error"),
    state.spend.replies && `${roughly(tokensOf(state.spend))} tokens`,
    costOf(state.spend),
    by === "task" && unplanned.includes("$") && `${unplanned} of it outside any task`,
  ];
  const context = { scale, at: state.at, by, toolCalls };

  return (
    <>
      <div class="nbt-header">
        {onBack && (
          <span class="nbt-back">
            <IconButton icon="left" label={backLabel} onClick={onBack} />
          </span>
        )}
        <strong class="nbt-name nbt-heading" title={`${row.title}\n${row.id}`}>
          {row.title}
        </strong>
        {by === "task" && <Progress counts={counts} />}
        <Views views={views} view={view} onChange={setView} />
        <div class="nbt-muted nbt-figures">
          <Phrases items={figures} />
        </div>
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
        {hasTasks && latest.prompts.some((lane) => lane.state) && (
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
      {session.whyMissing.length > 0 && <p class="nbt-notice">{session.whyMissing.join(" ")}</p>}
      <Family session={session} />
      <Hits session={session} />
      {at !== null && then.error && <Banner tone="failed">{then.error}</Banner>}
      <div class="nbt-body">
        <div class="nbt-content">
          <Rows keys={shown.map(({ key }) => key)} topic={JSON.stringify([view, by, filter])}>
            <div class="nbt-timeline">
              {scale && (
                <Scrubber
                  scale={scale}
                  at={at}
                  showing={state.at}
                  moments={by === "task" ? session.taskMoments : session.promptMoments}
                  endWord="Latest"
                  onChange={setAt}
                />
              )}
              {!scale && view === "timeline" && (
                <Empty
                  title={times.length ? "This log has only one time" : "This log records no times"}
                >
                  The list still holds its work.
                </Empty>
              )}
              {!found.length && listed.length > 0 && (
                <Empty title={`No ${by} matches`}>Clear the search or the filter.</Empty>
              )}
              {view === "board" ? (
                <Columns
                  items={paged}
                  card={(e) => <LaneCard key={e.key} lane={e} {...context} />}
                />
              ) : (
                <ul aria-label={by === "task" ? "Plan" : "Prompts"}>
                  {shown.map((lane) => {
                    const Line = view === "timeline" ? LaneBars : LaneRow;
                    return <Line key={lane.key} lane={lane} {...context} />;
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
        {opened && <LaneDetail key={opened.key} session={session} lane={opened} {...context} />}
      </div>
    </>
  );
}
