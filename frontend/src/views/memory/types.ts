/** What tables/memory.py sends. */
import type { Measure } from "../../api/measures";
import type { Phase } from "../../api/types";

export type Holder = "weights" | "optimizer" | "held" | "gradients" | "other";

export interface HolderInfo {
  key: Holder;
  label: string;
  help: string;
  at_peak_bytes: number;
}

/** Columns of equal length. Each point lasts until the next. */
export interface Curve {
  at: number[];
  size_bytes: Partial<Record<Holder, number[]>>;
  op: (string | null)[];
  phase: (Phase | null)[];
}

/** A layer without the layers inside it. What is in no layer is named "". */
export interface OwnMemory {
  name: string;
  label: string;
  held_for_backward_bytes: number | null;
  peak_bytes: number;
  at_peak_bytes: Record<Holder, number>;
}

export interface LiveTensor {
  name: string | null;
  op: string | null;
  layer: string | null;
  phase: Phase | null;
  holder: Holder;
  dtype: string | null;
  shape: (number | null)[] | null;
  count: number;
  size_bytes: number;
}

export interface DeviceMemory {
  device: string;
  headline: string;
  notes: string[];
  measured: boolean;
  /** Else the curve is in the order of the ops. */
  in_time: boolean;
  step: string | null;
  /** The peak, and the parts that add up to it. */
  measures: Measure[];
  values: Record<string, number | string | null>;
  peak_bytes: number;
  holders: HolderInfo[];
  rounding_bytes: number;
  older_bytes: number;
  curve: Curve;
  layers: OwnMemory[];
  layer_count: number;
  tensors: LiveTensor[];
  batch: number | null;
  /** What the user typed, or else what the log states. */
  capacity_bytes: number | null;
  largest_batch: number | null;
  fit_measures: Measure[];
  fits: Record<string, number>[];
  fit_caveat: string;
  recomputations: { layer: string; text: string }[];
  recompute_fix: string;
}

export interface Memory {
  devices: { name: string; peak_bytes: number }[];
  /** How to get a measurement, if this is none. */
  fix: string | null;
  memory: DeviceMemory | null;
}
