/** What tb_opgraph/drawing/ sends. */
import type { Phase } from "../../api/types";

export const SCOPES = [
  { value: "forward", label: "Forward" },
  { value: "backward", label: "Backward" },
  { value: "step", label: "Whole step" },
] as const;
export type Scope = (typeof SCOPES)[number]["value"];

export interface Box {
  /** Stays the same over reloads. The root's is "". */
  id: string;
  /** A short stand-in for the id, within one scope. */
  number: number;
  /** "flow" is a loop or a branch, "part" a slice of a large group. */
  kind: "phase" | "layer" | "flow" | "part" | "op";
  label: string;
  /** The op's type, or the Keras layer's class. */
  type: string | null;
  op: string | null;
  /** The layer that it is, or that its op works for. */
  layer: string | null;
  phase: Phase;
  fate: string | null;
  op_count: number;
  /** Of a part: the layers in it. */
  layers: string[];
  devices: string[];
  times_us: Partial<Record<Phase, number>>;
  /** Its own id and those of the groups that open with it; empty if it is no group. */
  opens: string[];
}

export interface BoxMemory {
  /** By the number of the box. Null if the log does not say. */
  held_bytes: Record<string, number> | null;
  measured: boolean;
}

export interface BoxCriticalPath {
  /** By the number of the box, for those that are on it. */
  critical_us: Record<string, number>;
}

/** What lies outside a group, shown inside it. */
export interface Port {
  /** The first few of the boxes that it stands for. */
  labels: string[];
  numbers: number[];
  /** The ids down to the first of them. */
  path: string[];
}

export interface Edge {
  /** These count through the input ports, the boxes, and then the output ports. */
  source: number;
  target: number;
  /** 0 for a control edge. */
  tensor_count: number;
  shapes: ((number | null)[] | null)[];
}

export interface Group {
  id: string;
  inputs: Port[];
  boxes: Box[];
  outputs: Port[];
  edges: Edge[];
}

export interface GraphData {
  scope: Scope;
  /** What the edges come from. A profile has none. */
  source: "graph" | "keras" | "profile";
  devices: string[];
  step_us: number | null;
  groups: Group[];
}

/** An op or a layer, by name. */
export interface Target {
  op?: string;
  layer?: string;
  /** The id of its box, since a layer has one in each phase. */
  box?: string;
}

export interface Found {
  scope: Scope;
  plumbing: boolean;
  /** The ids down to the box; empty if there is none. */
  path: string[];
}

export interface Trace {
  /** The numbers of the traced box and of the groups around it. */
  path: number[];
  feeds: number[];
  follows: number[];
}

export interface Hits {
  count: number;
  targets: Target[];
  boxes: number[];
  around: number[];
}

/** How a box is coloured. The tag says the same in a word, for those who cannot see the colour. */
export interface Paint {
  /** Any CSS colour, such as "var(--phase-forward)". */
  color: string;
  /** From 0 to 1. */
  strength?: number;
  tag?: string;
}
