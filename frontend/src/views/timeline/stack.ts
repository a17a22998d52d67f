/** Where the lanes and their rows lie, from the top down. */
import type { Group, Row, StepEvents, Track } from "./events";

export const ROW_HEIGHT = 20;
const LANE_PADDING = 4;
const HEADING_HEIGHT = 24;

/** A lane, or the heading of a group. */
export interface Band {
  /** The same in every step. */
  key: string;
  name: string;
  isHeading: boolean;
  /** Undefined where there is nothing to fold. */
  isOpen?: boolean;
  /** Of a folded group: the outermost events of each of its lanes. */
  strips: Row[];
  y: number;
  height: number;
}

export interface Stack {
  bands: Band[];
  tracks: Track[];
  height: number;
}

/** A folded lane keeps its outermost events. With ranks side by side, lanes begin folded. */
export function stackOf({ groups, ranks }: StepEvents, choices: Map<string, boolean>): Stack {
  const stack: Stack = { bands: [], tracks: [], height: 0 };
  function add(band: Omit<Band, "y">): void {
    stack.bands.push({ ...band, y: stack.height });
    stack.height += band.height;
  }
  function addLanes(group: Group): void {
    for (const lane of group.lanes) {
      const key = `${group.name}/${lane.name}`;
      const isOpen = lane.rows.length > 1 ? (choices.get(key) ?? ranks.length < 2) : undefined;
      const rows = isOpen ? lane.rows : lane.rows.slice(0, 1);
      rows.forEach((row, depth) => {
        stack.tracks.push({
          group,
          lane,
          row,
          y: stack.height + LANE_PADDING + depth * ROW_HEIGHT,
        });
      });
      const height = rows.length * ROW_HEIGHT + 2 * LANE_PADDING;
      add({ key, name: lane.name, isHeading: false, isOpen, strips: [], height });
    }
  }
  for (const group of groups) {
    const { name, lanes } = group;
    const isOpen = choices.get(name) ?? true;
    const strips = isOpen ? [] : lanes.flatMap(({ rows }) => rows.slice(0, 1));
    if (name) add({ key: name, name, isHeading: true, isOpen, strips, height: HEADING_HEIGHT });
    if (isOpen) addLanes(group);
  }
  return stack;
}
