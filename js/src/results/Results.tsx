import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { useSteering } from "../board/steering";
import { count, moment, plural } from "../format";
import { useAnswer, useConnection } from "../hooks";
import { Empty } from "../parts/Banner";
import { Pager } from "../parts/Footer";
import { Icon } from "../parts/Icon";
import { Rows } from "../parts/Rows";
import { Choice, Search } from "../parts/Toolbar";
import type { Measure, ResultsQuery } from "./protocol";
import { ResultsTable } from "./ResultsTable";

const UNFILTERED = { filters: {}, search: "", offset: 0 };
const CURRENT: ResultsQuery = { versions: [], sort: null, descending: false, ...UNFILTERED };

interface Props {
  plan: string;
  /** The details of the selected task, with its values in these versions. */
  details(versions: string[]): ComponentChildren;
}

export function Results({ plan, details }: Props) {
  const connection = useConnection();
  const steering = useSteering();
  const [query, setQuery] = useState(CURRENT);
  const refine = (some: Partial<ResultsQuery>) => setQuery({ ...query, offset: 0, ...some });
  const [asked, setAsked] = useState(0);
  const { value: page, error, current } = useAnswer({ type: "results", plan, ...query }, asked);
  useEffect(() => setAsked(page?.stale ? asked + 1 : asked), [page]);
  if (!page) return <Empty title={error ?? "Reading the results…"} />;

  const { failed } = page;
  const [first = "", second] = query.versions;
  const show = (...versions: string[]) =>
    setQuery({ ...CURRENT, versions: versions.filter(Boolean) });
  const latest = page.versions.slice(-2).map(([version]) => version);
  const options = [...page.versions]
    .sort((a, b) => a[2] - b[2])
    .map(([version, label, firstRun]) => (
      <option key={version} value={version}>
        {label} · {moment(firstRun)}
      </option>
    ));

  const retry = () =>
    connection.ask({ type: "retry", plan }).then(
      () =>
        steering.tell(`${plural(failed, "item")} reopened. Run the cell again to redo the work.`),
      (refusal) => steering.tell(refusal.message),
    );

  return (
    <>
      <div class="nbt-toolbar nbt-results-bar">
        {page.versions.length > 1 && (
          <>
            <span class="nbt-version">
              {second && <kbd>A</kbd>}
              <Choice
                label={second ? "Version A" : "Version"}
                value={first}
                onChange={(version) => show(version, second ?? "")}
              >
                {!second && <option value="">Current results</option>}
                {options}
              </Choice>
            </span>
            {second && (
              <span class="nbt-version">
                <kbd>B</kbd>
                <Choice label="Version B" value={second} onChange={(other) => show(first, other)}>
                  {options}
                </Choice>
              </span>
            )}
            <button
              type="button"
              aria-pressed={!!second}
              onClick={() => (second ? show() : show(...latest))}
            >
              <Icon name="board" />
              Compare
            </button>
          </>
        )}
        {steering.writable && failed > 0 && (
          <button type="button" data-once onClick={retry}>
            <Icon name="retry" />
            Retry {count(failed)} failed
          </button>
        )}
        <Search
          label="Search results"
          value={query.search}
          onChange={(search) => refine({ search })}
        />
      </div>
      {page.measures.length > 0 && <Measures measures={page.measures} />}
      <div class="nbt-body">
        <div class="nbt-content" aria-busy={!current}>
          <Rows keys={page.rows.map(({ id }) => id)} topic={JSON.stringify(query)}>
            {page.size > 0 && <ResultsTable page={page} query={query} onRefine={refine} />}
            {!page.size && <Empty title="No results yet">Run board.map, or finish a task.</Empty>}
            {page.size > 0 && !page.total && (
              <Empty title="No result matches">
                <button type="button" class="nbt-link" onClick={() => refine(UNFILTERED)}>
                  Show all results
                </button>
              </Empty>
            )}
          </Rows>
          <div class="nbt-results-foot">
            <span role="status">
              {error ??
                `${page.total < page.size ? `${count(page.total)} of ` : ""}${plural(page.size, "row")}`}
            </span>
            <Pager
              offset={query.offset}
              size={page.pageSize}
              total={page.total}
              onChange={(offset) => refine({ offset })}
            />
          </div>
        </div>
        {details(query.versions)}
      </div>
    </>
  );
}

function Measures({ measures }: { measures: Measure[] }) {
  return (
    <ul class="nbt-measures" aria-label="Means of both versions">
      {measures.map(({ name, a, b, difference, interval, clear }) => (
        <li key={name} data-clear={clear || undefined}>
          <span class="nbt-muted nbt-clip">{name}</span>
          <span>
            {a} → {b} <b>{difference}</b>
          </span>
          <span class="nbt-muted">{interval}</span>
        </li>
      ))}
    </ul>
  );
}
