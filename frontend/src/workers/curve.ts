import type { Point } from "./protocol";

const HEAD_LENGTH = 6;
const HEAD_HALF_WIDTH = 3.5;

/** A smooth line through points that run up or down, and its arrowhead, both moved by `place`. */
export function curve(
  waypoints: Point[],
  place: (point: Point) => Point,
): { line: string; head: string } {
  const at = (x: number, y: number) => {
    const point = place({ x, y });
    return `${point.x.toFixed(1)},${point.y.toFixed(1)}`;
  };
  const [first, tip] = [waypoints[0], waypoints.at(-1)];
  if (!first || !tip) return { line: "", head: "" };

  // The line stops where the head begins, so that it enters the head straight.
  const down = tip.y >= first.y ? 1 : -1;
  const neck = tip.y - down * HEAD_LENGTH;
  let line = `M${at(first.x, first.y)}`;
  let last = first;
  for (const { x, y: wanted } of waypoints.slice(1)) {
    const y = down * wanted > down * neck ? neck : wanted;
    const middle = (last.y + y) / 2;
    if (x !== last.x) line += `C${at(last.x, middle)} ${at(x, middle)} ${at(x, y)}`;
    else if (y !== last.y) line += `L${at(x, y)}`;
    last = { x, y };
  }
  const [left, right] = [tip.x - HEAD_HALF_WIDTH, tip.x + HEAD_HALF_WIDTH];
  return { line, head: `M${at(left, neck)}L${at(tip.x, tip.y)}L${at(right, neck)}Z` };
}
