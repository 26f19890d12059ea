import type { Command } from "./protocol";

const quote = (word: string) =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;

/** A command's verb, its values, and its options without their dashes. */
function partsOf(command: Command): [verb: string, values: string[], options: string[]] {
  switch (command.type) {
    case "add":
      return ["add", [command.text], command.parent ? [`parent=${quote(command.parent)}`] : []];
    case "answer":
      return ["answer", [command.request, command.text], []];
    case "pause-all":
    case "resume-all":
      return [command.type, [], []];
    case "note":
      return ["note", [command.task, command.text], []];
    case "edit":
      return ["edit", [command.task], [`${command.field}=${quote(command.text)}`]];
    case "review":
      return ["edit", [command.task], [command.wanted ? "review" : "no-review"]];
    case "block": {
      const blockers = command.blockers.length ? command.blockers : [""];
      return ["edit", [command.task], blockers.map((one) => `blocked-by=${quote(one)}`)];
    }
    case "move":
      return ["move", [command.task], command.before ? [`before=${quote(command.before)}`] : []];
    default:
      return [command.type === "undelete" ? "reopen" : command.type, [command.task], []];
  }
}

/** The POSIX shell commands that do the same as a click. */
export function terminalCommand(command: Command, location: string): string {
  const [verb, values, own] = partsOf(command);
  const plan = "plan" in command ? [`plan=${quote(command.plan)}`] : [];
  const options = [`board=${quote(location)}`, ...plan, ...own].map((option) => `--${option}`);
  const words = values.map(quote);
  const looksLikeFlag = values.some((value) => value.startsWith("-"));
  const rest = looksLikeFlag ? [...options, "--", ...words] : [...words, ...options];
  const line = ["nbtasks", verb, ...rest].join(" ");
  if (!("note" in command && command.note)) return line;
  const note: Command = {
    type: "note",
    plan: command.plan,
    task: command.task,
    text: command.note,
  };
  return `${terminalCommand(note, location)}\n${line}`;
}
