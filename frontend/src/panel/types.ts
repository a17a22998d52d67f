import type { Measure } from "../api/measures";
import type { OpSummary, Output } from "../api/types";

export interface Listed<T> {
  /** Of all of them; a long list is cut. */
  count: number;
  ops: T[];
}

export interface Input {
  tensor: string;
  op: OpSummary | null;
  output: Output | null;
}

export type Relation =
  | "forward_op"
  | "backward_ops"
  | "fused_into"
  | "members"
  | "consumers"
  | "control_inputs"
  | "control_consumers"
  | "parent"
  | "children";

export interface OpOnRanks {
  stdev_us: number;
  /** Those that run it, the slowest first. */
  ranks: { rank: number; host: string | null; device: string; us: number }[];
}

type Figure =
  "share" | "total" | "calls" | "per_call" | "median" | "min" | "max" | "spread" | "launch";

export interface OpDetails extends OpSummary, Record<Figure, number | null> {
  /** Every column of the table. The op has a value under each key. */
  measures: Measure[];
  [key: string]: unknown;
  layer: string | null;
  device: string | null;
  requested_device: string | null;
  variable: string | null;
  origin: "graph" | "runtime" | "profile";
  evidence: "graph" | "name";
  source: string | null;
  source_function: string | null;
  outputs: Output[] | null;
  attrs: Record<string, string>;
  /** Its figures include these ops, but for `without_nested`, which is its self time. */
  nested_count: number;
  without_nested: number | null;
  /** As its box in the graph has it. */
  with_backward: { us: number; share: number | null } | null;
  critical: number | null;
  on_ranks: OpOnRanks | null;
  step_self: number[] | null;
  kernels: { name: string; short_name: string | null; calls: number; time: number }[];
  inputs: Listed<Input>;
  related: Record<Relation, Listed<OpSummary>>;
}
