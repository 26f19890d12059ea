import { useEffect, useState } from "preact/hooks";
import { useAnswer, useConnection } from "../hooks";
import { Part } from "../parts/Pane";
import { StatusMark, WORDS } from "../parts/StatusMark";
import type { ResultFile } from "./protocol";

/** A task's kept figures and tables. With `versions`, every value that it has in those. */
export function ResultValues({ task, versions = [] }: { task: string; versions?: string[] }) {
  const isReport = useConnection().transport.kind === "report";
  const { value } = useAnswer(isReport ? null : { type: "values", task, versions });
  if (!value?.values.length) return null;
  return (
    <div class="nbt-values" data-paired={versions.length > 1 || undefined}>
      {value.values.map(({ name, side, text, file }, place) => (
        <Part key={`${place} ${file}`} title={side ? `${name} in ${side}` : name}>
          {file ? <File digest={file} name={name} summary={text} /> : <pre>{text || "–"}</pre>}
        </Part>
      ))}
    </div>
  );
}

/** How a task ended in these versions, whatever it is doing now. */
export function VersionStatus({ task, versions }: { task: string; versions: string[] }) {
  const statuses = useAnswer({ type: "values", task, versions }).value?.statuses ?? [];
  return (
    <>
      {statuses.map((state, side) => (
        <StatusMark
          key={side}
          state={state}
          word={statuses.length > 1 ? `${WORDS[state]} in ${"AB"[side]}` : undefined}
        />
      ))}
    </>
  );
}

function File({ digest, name, summary }: { digest: string; name: string; summary: string }) {
  const connection = useConnection();
  const [file, setFile] = useState<ResultFile>();
  // Asked once, and not at each change of the board, since a digest's content never changes.
  useEffect(() => {
    connection
      .ask<ResultFile>({ type: "file", digest })
      .then(setFile, (error) => setFile({ text: error.message }));
  }, [connection, digest]);

  if (file?.png) {
    return <img class="nbt-picture" src={`data:image/png;base64,${file.png}`} alt={name} />;
  }
  const [heading, ...rows] = file?.table ?? [];
  return (
    <>
      <p class="nbt-muted">{summary}</p>
      {file?.text && <pre>{file.text}</pre>}
      {heading && (
        // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, so the keyboard needs it.
        <section class="nbt-preview" aria-label={name} tabIndex={0}>
          <table class="nbt-grid">
            <thead>
              <tr>
                {heading.map((cell, place) => (
                  <th key={place}>{cell}</th>
                ))}
              </tr>
            </thead>
            <tbody>
              {rows.map((row, index) => (
                <tr key={index}>
                  {row.map((cell, place) => (
                    <td key={place}>{cell}</td>
                  ))}
                </tr>
              ))}
            </tbody>
          </table>
        </section>
      )}
    </>
  );
}
