/** What the selection and the search mean for each box and edge, as class names. */
import type { PlacedBox, PlacedEdge } from "./scene";
import type { Box, Hits, Target, Trace } from "./types";

export function isTarget(box: Box, target: Target): boolean {
  if (box.op !== null) return box.op === target.op;
  return box.kind === "layer" && box.layer === target.layer;
}

export interface Marks {
  box(placed: PlacedBox): string;
  edge(placed: PlacedEdge): string;
}

export function marksFor(
  selection: Target,
  trace?: Trace,
  hits?: Hits,
  currentHit?: string,
): Marks {
  const [path, feeds, follows] = [trace?.path, trace?.feeds, trace?.follows].map(
    (numbers) => new Set(numbers),
  ) as [Set<number>, Set<number>, Set<number>];
  const [found, around] = [new Set(hits?.boxes), new Set(hits?.around)];
  const traced = feeds.size + follows.size > 0;
  const names = (marks: Record<string, boolean>) =>
    Object.keys(marks)
      .filter((name) => marks[name])
      .join(" ");

  return {
    box({ box, open }) {
      const { number } = box;
      const related = path.has(number) || feeds.has(number) || follows.has(number);
      return names({
        selected: isTarget(box, selection),
        "holds-selected": !open && path.has(number),
        feeds: !open && feeds.has(number),
        follows: !open && follows.has(number),
        apart: traced && !open && !related,
        hit: found.has(number),
        "current-hit": found.has(number) && box.id === currentHit,
        "holds-hit": !open && around.has(number) && !found.has(number),
      });
    },
    edge({ from, to }) {
      if (!traced) return "";
      const has = (ends: number[], ...sets: Set<number>[]) =>
        ends.some((end) => sets.some((set) => set.has(end)));
      if (has(from, feeds) && has(to, feeds, path)) return "feeds";
      return has(from, follows, path) && has(to, follows) ? "follows" : "apart";
    },
  };
}
