/** Everything that travels, whichever panel it is for. */
import type { BoardAnswers, BoardFrame, BoardQuestion, Command } from "../board/protocol";
import type { LogsAnswers, LogsFrame, LogsQuestion } from "../logs/protocol";
import type { ResultsAnswers, ResultsQuestion, Retry } from "../results/protocol";

/** The source could not be read. */
export interface BrokenFrame {
  kind: "broken";
  version: string;
  at: number;
  error: string;
}

export type Frame = BoardFrame | LogsFrame | BrokenFrame;
export type Question = BoardQuestion | LogsQuestion | ResultsQuestion;
export type Answers = BoardAnswers & LogsAnswers & ResultsAnswers;
export type Request =
  Command | Question | Retry | { type: "sync"; version: string } | { type: "table"; name: string };

export interface Answer {
  rid: string;
  value?: unknown;
  error?: string;
  frame?: Frame;
  now?: number;
}
