/** What plugin/compare_routes.py sends. Times are means per step. */
import type { Finding, Phase } from "../../api/types";

export type SideName = "a" | "b";
export type Status = "same" | "changed" | "added" | "removed";
export type Verdict = "slower" | "faster" | "noise" | "drift" | "too_few_steps";
export type Level = "ops" | "timed_ops" | "layers" | "op_types";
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
}

export interface Overview extends Record<SideName, { run: string; snapshot: string }> {
  summary: string;
  level: Level;
  time_level: Level | null;
  op_time: TimeChange;
  wall_time: TimeChange;
  findings: Omit<Finding, "op_count">[];
  phases: Row[];
  row_counts: Record<TableName, number>;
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
  a_us: number | null;
  /** One for each run; null where neither it nor the baseline has this layer. */
  cells: ({ status: Status; time: TimeChange } | null)[];
}

export interface Many extends Record<"whole" | "phases" | "layers", Line[]> {
  runs: { run: string; summary: string }[];
}
