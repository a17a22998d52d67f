/** The events of a step as plugin/timeline_routes.py sends them, and where their rows lie. */
import type { Phase } from "../../api/types";
import type { StepPart } from "./parts";

/** Columns of events that are sorted by start and do not overlap. */
export interface Row {
  start_ns: number[];
  duration_ns: number[];
  /** An index into the columns of `StepEvents.ops`. */
  op: number[];
  is_launch: number[];
}

export interface Lane {
  device: string;
  is_accelerator: boolean;
  name: string;
  rows: Row[];
}

/** Why nothing computed, such as "Waiting for input" or the name of a callback. */
export interface WaitCause {
  part: StepPart;
  part_label: string;
  label: string;
}

export interface StepEvents {
  /** The stretches in which nothing computes. Their `op` indexes `causes`. */
  waits: { title: string; causes: WaitCause[]; row: Row };
  step: number;
  event_count: number;
  span_ns: number;
  lanes: Lane[];
  ops: { name: string[]; type: string[]; phase: Phase[]; layer: (string | null)[] };
}

export const ROW_HEIGHT = 20;
const LANE_PADDING = 4;
const DEVICE_HEIGHT = 24;

export interface Track {
  lane: Lane;
  row: Row;
  y: number;
  /** Only of the row of waits. */
  causes?: WaitCause[];
}

/** A lane, or the heading of a device's lanes. */
export interface Band {
  device: string;
  lane: Lane | null;
  y: number;
  height: number;
}

export interface Stack {
  bands: Band[];
  tracks: Track[];
  height: number;
}

/** One event. */
export interface Spot {
  track: Track;
  index: number;
}

const naturally = new Intl.Collator("en", { numeric: true }).compare;

/** Accelerators come first: where there is one, it does the step's work. */
export function stack(lanes: Lane[], waits?: StepEvents["waits"]): Stack {
  const isHost = (lane: Lane) => Number(!lane.is_accelerator);
  const launches = (lane: Lane) => lane.rows[0]?.is_launch[0] ?? 0;
  const sorted = lanes.toSorted(
    (a, b) =>
      isHost(a) - isHost(b) ||
      naturally(a.device, b.device) ||
      launches(a) - launches(b) ||
      naturally(a.name, b.name),
  );
  const result: Stack = { bands: [], tracks: [], height: 0 };
  const add = (device: string, lane: Lane | null, height: number) => {
    result.bands.push({ device, lane, y: result.height, height });
    result.height += height;
  };
  if (waits?.row.op.length) {
    const { title, row, causes } = waits;
    const lane = { device: "Step", is_accelerator: false, name: title, rows: [row] };
    result.tracks.push({ lane, row, y: LANE_PADDING, causes });
    add(lane.device, lane, ROW_HEIGHT + 2 * LANE_PADDING);
  }
  for (const lane of sorted) {
    if (lane.device !== result.bands.at(-1)?.device) add(lane.device, null, DEVICE_HEIGHT);
    lane.rows.forEach((row, depth) => {
      result.tracks.push({ lane, row, y: result.height + LANE_PADDING + depth * ROW_HEIGHT });
    });
    add(lane.device, lane, lane.rows.length * ROW_HEIGHT + 2 * LANE_PADDING);
  }
  return result;
}

export const startOf = (row: Row, index: number) => row.start_ns[index] as number;
export const endOf = (row: Row, index: number) =>
  startOf(row, index) + (row.duration_ns[index] as number);
/** -1 for a wait. */
export const opOf = ({ track, index }: Spot) =>
  track.causes ? -1 : (track.row.op[index] as number);
export const causeOf = ({ track, index }: Spot) => track.causes?.[track.row.op[index] as number];

/** The first event from `low` on that ends at `time` or later; the row's length if there is none. */
export function firstReaching(row: Row, time: number, low = 0): number {
  let high = row.op.length;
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
  const after = Math.min(firstReaching(row, time), row.op.length - 1);
  const index = after > 0 && distance(after - 1) < distance(after) ? after - 1 : after;
  return distance(index) <= tolerance ? { track, index } : null;
}

/** The op's longest run, and rather its work than its launch. */
export function findOp(tracks: Track[], op: number): Spot | null {
  let best: Spot | null = null;
  let longest = -Infinity;
  for (const track of tracks.filter(({ causes }) => !causes)) {
    const { row } = track;
    for (let index = row.op.indexOf(op); index >= 0; index = row.op.indexOf(op, index + 1)) {
      const length = row.is_launch[index] ? -1 : endOf(row, index) - startOf(row, index);
      if (length > longest) [best, longest] = [{ track, index }, length];
    }
  }
  return best;
}
