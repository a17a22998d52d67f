/** Events that are too narrow to draw one by one, summed by pixel. */
import { endOf, firstReaching, type Row, startOf } from "./events";

/** An event of fewer pixels than this only shades them. */
export const NARROW = 1.5;

/** The part of the timeline that is in view. */
export interface Viewport {
  startNs: number;
  nsPerPixel: number;
  top: number;
  width: number;
  height: number;
}

/** An entry for each pixel. */
export interface Coverage {
  /** How much of it the narrow events cover, from 0 to 1. */
  share: Float32Array;
  /** The event that lends it its colour, or -1: one that `isLit` if any, and the longest there. */
  event: Int32Array;
}

export function coverageOf(row: Row, view: Viewport, isLit: (event: number) => boolean): Coverage {
  const width = Math.ceil(view.width);
  const [share, weight] = [new Float32Array(width), new Float32Array(width)];
  const event = new Int32Array(width).fill(-1);
  for (let index = firstReaching(row, view.startNs); index < row.item.length; index++) {
    const left = (startOf(row, index) - view.startNs) / view.nsPerPixel;
    const right = (endOf(row, index) - view.startNs) / view.nsPerPixel;
    if (left >= width) break;
    if (right - left >= NARROW) continue;
    const bonus = isLit(index) ? 1 : 0;
    const last = Math.min(width - 1, Math.max(Math.floor(left), Math.ceil(right) - 1));
    for (let x = Math.max(0, Math.floor(left)); x <= last; x++) {
      const covered = Math.min(right, x + 1) - Math.max(left, x);
      share[x] = (share[x] as number) + covered;
      if (covered + bonus >= (weight[x] as number)) {
        weight[x] = covered + bonus;
        event[x] = index;
      }
    }
  }
  return { share, event };
}
