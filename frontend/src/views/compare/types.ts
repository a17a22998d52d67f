/** What plugin/compare_routes.py sends. Times are means per step. */
import type { Finding, Phase } from "../../api/types";
import type { StepPart } from "../timeline/parts";

export type SideName = "a" | "b";
export type Status = "same" | "changed" | "added" | "removed";
export type Verdict = "slower" | "faster" | "noise" | "drift" | "hidden" | "too_few_steps";
export type TableName =
  "layers" | "blocks" | "ops" | "op_types" | "kernels" | "collectives" | "devices";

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

export interface Runs {
  /** `problem` says why a run has nothing to compare. */
  runs: { name: string; problem: string | null }[];
  default: string | null;
  /** How many more runs All runs takes. */
  max_more: number;
}

export interface SnapshotLink {
  /** What the URL holds. Unlike the snapshot's name, it outlasts the deletion of older ones. */
  name: string;
  /** The snapshot that was asked for is gone. */
  is_stand_in: boolean;
}

export interface ComparedSide {
  run: string;
  snapshot: string;
  /** The run, with its snapshot if the other side has the same run. */
  label: string;
  snapshot_label: string;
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
  /** Of a collective. */
  transfer?: TimeChange;
  wait?: TimeChange;
  exposed?: TimeChange;
}

export interface Overview extends Record<SideName, ComparedSide> {
  links: Record<SideName, SnapshotLink>;
  summary: string;
  /** How finely the two were compared, as a sentence. */
  how: string;
  time_level: string | null;
  per_example: boolean;
  findings: Note[];
  op_time: TimeChange;
  step_time: TimeChange;
  step_parts: { part: StepPart | "unprofiled"; time: TimeChange }[];
  memory: (BytesChange & { delta_percent: number | null })[];
  memory_title: string;
  /** One for each row of these two. */
  labels: Record<"step_parts" | "memory", string[]>;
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
  runs: (ComparedSide & { link: SnapshotLink; summary: string; findings: Note[] })[];
  per_example: boolean;
  /** Why a run has no column. */
  failures: string[];
}
