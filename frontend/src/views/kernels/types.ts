import type { Measure } from "../../api/measures";
import type { OpSummary, Phase } from "../../api/types";

/** It also has a value under the key of each column. */
export type Kernel = Record<string, unknown> & { name: string; short_name: string; time: number };

export interface Kernels {
  columns: Measure[];
  kernels: Kernel[];
  count: number;
  time: number;
}

export interface KernelDetails {
  name: string;
  launches: {
    grid: number[];
    block: number[];
    registers_per_thread: number | null;
    shared_memory_bytes: number | null;
  }[];
  op_count: number;
  ops: { op: OpSummary; time: number }[];
  layer_count: number;
  layers: { name: string; time: number }[];
}

/** An op, or one phase of a layer's own ops. Figures are per step. */
export interface Point {
  name: string;
  phase: Phase;
  time: number;
  flops: number;
  bytes: number;
  roofline_share: number | null;
  bound: "compute" | "memory" | null;
}

export interface Roofline {
  device: {
    name: string;
    model: string | null;
    peak_bytes_per_second: number | null;
    peaks_source: string | null;
  };
  roofs: { dtype: string; flops_per_second: number }[];
  mfu: number | null;
  why_no_mfu: string;
  ops: Point[];
  layers: Point[];
  op_time: number | null;
}
