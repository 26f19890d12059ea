import { useState } from "preact/hooks";
import { firstRequest, isTyping } from "../focus";
import { count } from "../format";
import { useAnswer, useConnection } from "../hooks";
import { Empty } from "../parts/Banner";
import { byColumn } from "../parts/Columns";
import { Footer, Pager, type Shortcuts } from "../parts/Footer";
import { Rows } from "../parts/Rows";
import { Choice, Filters, Progress, Search, TASK_VIEWS, totalOf, Views } from "../parts/Toolbar";
import type { View } from "../protocol";
import { Results } from "../results/Results";
import { actionsFor, change, DELETE, withNote } from "./actions";
import { Messages, Warnings } from "./Messages";
import { NeedsYou } from "./NeedsYou";
import { NotifyButton } from "./Notify";
import { AllPaused, PauseAllButton } from "./PauseAll";
import type { BoardFrame, Query } from "./protocol";
import { countsOf, EVERYTHING, isPushed, isTree, pageOf } from "./query";
import { Replay } from "./Replay";
import { Running } from "./Running";
import { type Kept, type Shown, useReordering } from "./reorder";
import { OutsideRow, SessionRow, Spend, totalUsage } from "./Spend";
import { draftKey, Steer, useCommands } from "./steering";
import { TaskColumns } from "./TaskColumns";
import { TaskDetail } from "./TaskDetail";
import { TaskList } from "./TaskList";
import { TaskTimeline } from "./TaskTimeline";
import { AddBox } from "./TextEntry";

const SHORTCUTS: Shortcuts = [
  ["Alt ↑ ↓", "reorder"],
  ["← →", "fold, or change column"],
  ["E", "edit"],
  ["S", "start"],
  ["P", "pause"],
  ["N", "pause or resume with a note"],
  ["R", "resume or retry"],
  ["C", "complete"],
  ["F", "fail"],
  ["Del", "delete"],
  ["U", "undo a delete"],
  ["I", "go to Needs you"],
];

/** The page for a query. A small board is all in the frame, so it needs no answer to be live. */
function usePage(frame: BoardFrame, query: Query): Shown {
  const { slow, lost } = useConnection();
  const whole = frame.page.total === frame.page.rows.length;
  // The frame has no histories, and only the start of long text.
  const enough = isPushed(query) || (whole && query.view !== "timeline" && !query.search.trim());
  const { value, current } = useAnswer(enough ? null : { type: "page", ...query });
  if (isPushed(query)) return { page: frame.page, query, current: true };
  if (whole && (enough || slow || lost || !current)) {
    return { page: pageOf(frame.page.rows, query, frame), query, current: true };
  }
  return { page: value ?? frame.page, query, current };
}

export function BoardPanel({ frame }: { frame: BoardFrame }) {
  const connection = useConnection();
  const steering = useCommands(frame);
  const [query, setQuery] = useState(EVERYTHING);
  const [editing, setEditing] = useState<Kept | null>(null);
  const [replayed, setReplayed] = useState<string | null>(null);
  const [isResults, setIsResults] = useState(false);
  const refine = (some: Partial<Query>) => setQuery({ ...query, offset: 0, ...some });

  const shown = usePage(frame, query);
  const { page } = shown;
  const turnTo = (offset: number) => setQuery((now) => ({ ...now, offset }));
  const reordering = useReordering(shown, frame.pageSize, steering, turnTo);
  const rows = query.view === "board" ? byColumn(page.rows) : page.rows;
  const plans = frame.plans.filter(({ name }) => query.plan === null || name === query.plan);
  const counts = countsOf(plans);
  const { selected } = connection.selection;
  const several = frame.plans.length > 1;
  const addTo = query.plan ?? frame.plan;
  const allPlans = several && query.plan === null;
  const outside = query.plan === null ? frame.outside : null;

  const fold = (id: string) =>
    setQuery((now) => ({
      ...now,
      folded: now.folded.includes(id)
        ? now.folded.filter((one) => one !== id)
        : [...now.folded, id],
    }));

  async function add(text: string) {
    const outcome = await steering.run({ type: "add", plan: addTo, text });
    const outOfSight = query.status || query.search || page.total >= frame.pageSize;
    if (outcome?.existed) steering.tell(`The plan already has this as task ${outcome.task}.`);
    else if (outcome && outOfSight) steering.tell(`Added as task ${outcome.task}.`);
    return outcome;
  }

  function onKeyDown(event: KeyboardEvent) {
    if (!frame.writable || isTyping(event) || event.repeat) return;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const key = (event.target as Element).closest<HTMLElement>("[data-key]")?.dataset.key;
    const index = rows.findIndex(({ id }) => id === key);
    const row = rows[index];
    const pressed = event.key === "Backspace" ? "Delete" : event.key;
    const action = row && [...actionsFor(row), DELETE].find((offer) => offer.key === pressed);
    if (pressed === "u") steering.undo();
    else if (row && action) steering.run(change(row, action.verb), row.subject);
    else if (pressed === "i") {
      const panel = (event.target as Element).closest(".nbt");
      if (panel) firstRequest(panel)?.focus();
    } else if (row && pressed === "n" && withNote(row)) {
      const key = draftKey(row.id, "reason");
      steering.draft(key, steering.drafts.get(key) ?? "");
      connection.select({ selected: row.id });
    } else if (row && (pressed === "e" || pressed === "F2")) {
      if (query.view === "list" && !row.clipped) setEditing({ row, index });
      else connection.select({ selected: row.id });
    } else return;
    event.preventDefault();
  }

  function body() {
    if (query.view === "list") {
      return (
        <TaskList
          page={page}
          plans={allPlans ? plans : undefined}
          folded={isTree(query) ? query.folded : undefined}
          onFold={fold}
          editing={editing}
          onEdit={setEditing}
          reordering={reordering}
        />
      );
    }
    if (query.view === "timeline") return <TaskTimeline rows={rows} />;
    return (
      <TaskColumns
        page={page}
        namePlans={allPlans}
        onShowAll={(status) => refine({ view: "list", status })}
      />
    );
  }

  function showView(view: View | "results") {
    setIsResults(view === "results");
    // Results are of one plan.
    const plan = several ? (query.plan ?? frame.plans.find((p) => totalOf(p.counts))?.name) : null;
    refine(view === "results" ? { view: "list", plan } : { view });
  }

  const interrupted = plans.reduce((n, plan) => n + (plan.interrupted ?? 0), 0);
  const header = (
    <div class="nbt-header">
      {several ? (
        <Choice label="Plan" value={query.plan ?? ""} onChange={(p) => refine({ plan: p || null })}>
          {!isResults && <option value="">All plans</option>}
          {frame.plans.map(({ name, counts }) => (
            <option key={name} value={name}>
              {name} ({count(totalOf(counts))})
            </option>
          ))}
        </Choice>
      ) : (
        <strong class="nbt-name">{frame.plan === "main" ? "Tasks" : frame.plan}</strong>
      )}
      <Progress counts={counts} interrupted={interrupted} />
      <Spend usage={totalUsage([...plans.map(({ usage }) => usage), outside?.usage])} />
      <PauseAllButton frame={frame} />
      <NotifyButton frame={frame} />
      <Views
        views={connection.transport.kind === "report" ? TASK_VIEWS : [...TASK_VIEWS, "results"]}
        view={isResults ? "results" : query.view}
        onChange={showView}
      />
    </div>
  );

  const results = (
    <Results
      key={addTo}
      plan={addTo}
      details={(versions) =>
        selected && (
          <TaskDetail
            key={selected}
            id={selected}
            rows={[]}
            versions={versions}
            onReplay={setReplayed}
          />
        )
      }
    />
  );

  const tasks = (
    <>
      <div class="nbt-toolbar">
        <Filters
          counts={counts}
          interrupted={interrupted}
          status={query.status}
          onChange={(status) => refine({ status })}
        />
        <Search
          label="Search tasks"
          value={query.search}
          onChange={(search) => refine({ search })}
        />
      </div>
      <Running frame={frame} plans={plans} onShowAll={() => refine({ status: "in_progress" })} />
      {/* biome-ignore lint/a11y/noStaticElementInteractions: keys bubble up from the rows. */}
      <div class="nbt-body" onKeyDown={onKeyDown}>
        <div class="nbt-content">
          <Rows keys={rows.map(({ id }) => id)} topic={JSON.stringify({ ...query, folded: null })}>
            {body()}
            {!page.total && !steering.sent.length && (
              <Nothing
                filtered={totalOf(counts) > 0}
                writable={frame.writable}
                onClear={() => refine({ status: null, search: "" })}
              />
            )}
          </Rows>
          {frame.sessions.map((session) => (
            <SessionRow key={session.id} session={session} onReplay={setReplayed} />
          ))}
          {outside && !outside.isShown && <OutsideRow outside={outside} onReplay={setReplayed} />}
          {frame.writable && (
            <AddBox
              icon="add"
              label="Add a task"
              draft="new task"
              hint={several ? `Add a task to ${addTo}` : undefined}
              onAdd={add}
            />
          )}
        </div>
        {selected && <TaskDetail key={selected} id={selected} rows={rows} onReplay={setReplayed} />}
      </div>
    </>
  );

  return (
    <Steer.Provider value={steering}>
      <AllPaused frame={frame} />
      <NeedsYou frame={frame} />
      <Warnings frame={frame} />
      {replayed ? (
        <Replay session={replayed} onBack={() => setReplayed(null)} />
      ) : (
        <>
          {header}
          {isResults ? results : tasks}
        </>
      )}
      <Messages location={frame.location} />
      <Footer
        live
        label={frame.label}
        title={frame.location ?? undefined}
        shortcuts={frame.writable ? SHORTCUTS : []}
      >
        {query.view !== "board" && !replayed && !isResults && (
          <Pager offset={query.offset} size={frame.pageSize} total={page.total} onChange={turnTo} />
        )}
      </Footer>
    </Steer.Provider>
  );
}

function Nothing(props: { filtered: boolean; writable: boolean; onClear(): void }) {
  if (props.filtered) {
    return (
      <Empty title="No task matches">
        <button type="button" class="nbt-link" onClick={props.onClear}>
          Show all tasks
        </button>
      </Empty>
    );
  }
  return (
    <Empty title="No tasks yet">
      {props.writable ? "Type one below, list several in a " : "List some in a "}
      <code>%%tasks</code> cell, or run <code>nbtasks add</code> in a terminal.
    </Empty>
  );
}
