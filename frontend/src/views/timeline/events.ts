/** The events around a step as tb_opgraph/drawing/timeline.py sends them, and how to find one. */
import type { Phase } from "../../api/types";
import type { StepPart } from "./parts";

/** What several events are runs of. A leftover is a kernel of a step that was not profiled. */
export interface Item {
  kind: "op" | "launch" | "wait" | "span" | "leftover";
  name: string;
  phase?: Phase;
  part?: StepPart;
  /** An op's type, or the label of a wait's part. */
  type?: string;
  layer?: string;
  kernel?: string;
}

/** Columns of events that are sorted by start and do not overlap. */
export interface Row {
  start_ns: number[];
  duration_ns: number[];
  /** An index into `StepEvents.items`. */
  item: number[];
  /** A key of `Group.other_steps`, if another step launched it. */
  step: number[];
  /** Only where the critical path was asked for. */
  is_critical?: number[];
}

export interface Lane {
  name: string;
  rows: Row[];
}

/** A rank or a device. The lanes about the step as a whole are in one without a name. */
export interface Group {
  name: string;
  other_steps: Record<string, string>;
  lanes: Lane[];
}

/** Times count from the start of the step. Its first launch can be long before that. */
export interface StepEvents {
  step: number;
  title: string;
  wall_ns: number;
  first_ns: number;
  last_ns: number;
  /** Of those that ran during the step. */
  event_count: number;
  /** Empty unless it shows ranks of a job. */
  ranks: number[];
  /** The first and the last step with an op on the critical path, if that was asked for. */
  replayed_steps: number[] | null;
  items: Item[];
  groups: Group[];
}

export interface Track {
  group: Group;
  lane: Lane;
  row: Row;
  y: number;
}

/** One event. */
export interface Spot {
  track: Track;
  index: number;
}

export const isOp = ({ kind }: Item) => kind === "op" || kind === "launch";
export const startOf = (row: Row, index: number) => row.start_ns[index] as number;
export const endOf = (row: Row, index: number) =>
  startOf(row, index) + (row.duration_ns[index] as number);
export const itemOf = ({ items }: StepEvents, { track, index }: Spot) =>
  items[track.row.item[index] as number] as Item;

export function middleOf({ track, index }: Spot): number {
  return (startOf(track.row, index) + endOf(track.row, index)) / 2;
}

/** The first event from `low` on that ends at `time` or later; the row's length if there is none. */
export function firstReaching(row: Row, time: number, low = 0): number {
  let high = row.item.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (endOf(row, middle) < time) low = middle + 1;
    else high = middle;
  }
  return low;
}

export function nearest(track: Track, time: number, tolerance = Infinity): Spot | null {
  const { row } = track;
  const distance = (index: number) =>
    Math.max(startOf(row, index) - time, time - endOf(row, index), 0);
  const after = Math.min(firstReaching(row, time), row.item.length - 1);
  const index = after > 0 && distance(after - 1) < distance(after) ? after - 1 : after;
  return distance(index) <= tolerance ? { track, index } : null;
}

/** The op's longest run in this step, and rather its work than its launch. */
export function findOp(events: StepEvents, tracks: Track[], name: string): Spot | null {
  const isWanted = events.items.map((item) => isOp(item) && item.name === name);
  let best: Spot | null = null;
  let longest = -Infinity;
  for (const track of isWanted.includes(true) ? tracks : []) {
    const { row, group } = track;
    row.item.forEach((item, index) => {
      if (!isWanted[item]) return;
      const own = events.items[item]?.kind === "launch" ? -1 : (row.duration_ns[index] as number);
      const length = group.other_steps[row.step[index] as number] ? -2 : own;
      if (length > longest) [best, longest] = [{ track, index }, length];
    });
  }
  return best;
}
