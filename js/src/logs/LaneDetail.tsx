import { clock, count } from "../format";
import { Facts, Pane, Part } from "../parts/Pane";
import { Sentence } from "../parts/Sentence";
import { WORDS } from "../parts/StatusMark";
import { Incidents } from "./Incidents";
import { callsOf, type LaneProps, Mark, toneOf } from "./LaneViews";
import type { Session, Step } from "./protocol";
import { costOf, tokensOf } from "./spend";
import { Calls, Conversation } from "./Text";

const PHASES = {
  before_plan: "Before the plan",
  between_tasks: "Between tasks",
  after_plan: "After the plan",
};

export function LaneDetail(props: LaneProps & { session: Session }) {
  const { lane, by, at, toolCalls } = props;
  const session = props.session.row.id;
  const incidents = props.session.incidents.filter(
    (one) =>
      one.lanes[by === "prompt" ? 0 : 1] === lane.key && (at === null || (one.at ?? 0) <= at),
  );
  const { spend } = lane;
  const calls = callsOf(lane, toolCalls);
  const tokens = (kind: 0 | 1 | 2 | 3) => spend.replies > 0 && count(spend.tokens[kind]);
  const phases = Object.entries(PHASES).map(([phase, label]): [string, string] => {
    const within = lane.phases?.[phase];
    return [label, within ? `${costOf(within)} · ${count(tokensOf(within))} tokens` : ""];
  });
  const head = (
    <>
      <Mark lane={lane} by={by} />
      {lane.state && by === "task" && <span class="nbt-id">#{lane.id}</span>}
    </>
  );

  return (
    <Pane itemKey={lane.key} head={head}>
      <div class={`nbt-field ${by === "task" ? "nbt-field-subject" : ""}`}>{lane.subject}</div>
      {lane.description && <div class="nbt-field">{lane.description}</div>}
      {lane.result && <pre>{lane.result}</pre>}
      {lane.findings?.map((finding) => {
        const { name, text, call } = finding;
        const shown = calls.find(({ id }) => id === call);
        return (
          <div key={`${name} ${call}`} class="nbt-finding" data-state={toneOf([finding])}>
            <Sentence text={text} />
            {shown && <Calls session={session} calls={[shown]} isEvidence />}
          </div>
        );
      })}
      {lane.deleted?.map(({ key, subject, findings }) => (
        <div key={key} class="nbt-finding" data-state="pending">
          <b>{subject}</b>
          {findings?.map(({ text }) => text).join(" ")}
        </div>
      ))}
      <Facts
        facts={[
          ["Owner", lane.owner],
          ["Blocked by", lane.blockedBy?.map((id) => `#${id}`).join(", ")],
          ...phases,
          ["Cost", costOf(spend)],
          ["Without cache reads", costOf(spend, false)],
          ["Input tokens", tokens(0)],
          ["Output tokens", tokens(1)],
          ["Cache reads", tokens(2)],
          ["Cache writes", tokens(3)],
        ]}
      />
      <Incidents incidents={incidents} />
      <Conversation session={session} lane={lane.key} at={at} />
      <Part title={`Tool calls (${count(calls.length)})`}>
        <Calls session={session} calls={calls} />
      </Part>
      {lane.files && (
        <Part title="Files">
          {lane.files.map((path) => (
            <code key={path}>{path}</code>
          ))}
        </Part>
      )}
      {lane.history && (
        <Part title="History">
          <ol class="nbt-history">
            {lane.history.map((step, index, all) => (
              <li key={index}>
                <time>{step.at && clock(step.at)}</time>
                <span>
                  {wordFor(step, all[index - 1])}{" "}
                  <span class="nbt-muted">{step.actor && `by ${step.actor}`}</span>
                </span>
              </li>
            ))}
          </ol>
        </Part>
      )}
    </Pane>
  );
}

function wordFor({ state }: Step, previous?: Step): string {
  if (state === previous?.state) return "Renamed";
  if (state === "pending") return previous ? "Reopened" : "Added";
  return state === "in_progress" ? "Started" : WORDS[state];
}
