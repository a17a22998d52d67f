/** What plugin/compare_routes.py sends. Times are means per step. */
import type { Finding, Phase } from "../../api/types";
import type { StepPart } from "../timeline/parts";

export type SideName = "a" | "b";
export type Status = "same" | "changed" | "added" | "removed";
export type Verdict = "slower" | "faster" | "noise" | "drift" | "too_few_steps";
export type TableName = "layers" | "blocks" | "ops" | "op_types" | "devices";

export interface TimeChange {
  a_us: number | null;
  b_us: number | null;
  delta_us: number | null;
  delta_percent: number | null;
  a_stdev_us: number | null;
  b_stdev_us: number | null;
  verdict: Verdict | null;
}

export interface BytesChange {
  a_bytes: number | null;
  b_bytes: number | null;
  delta_bytes: number | null;
}

export type Note = Omit<Finding, "op_count">;

export interface ComparedSide {
  run: string;
  snapshot: string;
  /** The run, with its snapshot if the other side has the same run. */
  label: string;
  examples_per_step: number | null;
}

export interface Row {
  a: string | null;
  b: string | null;
  status: Status;
  /** In words. */
  changes: string;
  time: TimeChange;
  /** Of an op. */
  type?: string | null;
  phase?: Phase;
  /** Of a group. */
  a_op_count?: number;
  b_op_count?: number;
  /** Of a layer or a block. */
  forward?: TimeChange;
  backward?: TimeChange;
  held_for_backward?: BytesChange;
}

export interface Overview extends Record<SideName, ComparedSide> {
  summary: string;
  /** How finely the two were compared, as a sentence. */
  how: string;
  time_level: string | null;
  per_example: boolean;
  findings: Note[];
  op_time: TimeChange;
  step: TimeChange[];
  step_parts: { part: StepPart; time: TimeChange }[];
  memory: (BytesChange & { delta_percent: number | null })[];
  memory_title: string;
  /** One for each row of these three. */
  labels: Record<"step" | "step_parts" | "memory", string[]>;
  phases: Row[];
  row_counts: Record<TableName, number>;
  columns: { key: string; label: string; help: string }[];
}

export interface Page {
  table: TableName;
  row_count: number;
  largest_delta_us: number;
  offset: number;
  rows: Row[];
}

export type Mark = [
  a: string | null,
  b: string | null,
  status: Status,
  verdict: Verdict | null,
  percent: number | null,
];
export type Marks = Record<"ops" | "layers" | "phases", Mark[]>;

export interface Line {
  name: string;
  /** In most cells. One that has another time for A shows it. */
  a_us: number | null;
  /** One for each run; null where neither it nor the baseline has this layer. */
  cells: ({ status: Status; time: TimeChange } | null)[];
}

export interface Many extends Record<"whole" | "phases" | "layers", Line[]> {
  runs: (ComparedSide & { summary: string; findings: Note[] })[];
  /** Why a run has no column. */
  failures: string[];
}
