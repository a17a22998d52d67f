/** Colours one side's graph by what changed. Structure comes before time. */
import type { Box, Paint } from "../graph/types";
import { formatPercent, isReal } from "./cells";
import type { Mark, Marks, SideName } from "./types";

export const KEYS = ["added", "removed", "changed", "slower", "faster"] as const;
export const colorOf = (key: (typeof KEYS)[number]) => `var(--compare-${key})`;

function paintOf(mark: Mark | undefined): Paint | null {
  if (!mark) return null;
  const [, , status, verdict, percent] = mark;
  if (status !== "same") return { color: colorOf(status), tag: status };
  if (!isReal(verdict)) return null;
  return { color: colorOf(verdict), tag: percent === null ? verdict : formatPercent(percent) };
}

export function painter(marks: Marks | undefined, side: SideName): (box: Box) => Paint | null {
  const byName = (kind: keyof Marks) =>
    new Map(marks?.[kind].map((mark) => [mark[side === "a" ? 0 : 1] ?? "", mark]));
  const [ops, layers, phases] = [byName("ops"), byName("layers"), byName("phases")];
  return (box) => {
    if (box.op) return paintOf(ops.get(box.op));
    if (box.kind === "phase") return paintOf(phases.get(box.phase));
    if (box.kind !== "part") return paintOf(box.layer ? layers.get(box.layer) : undefined);
    const isEdited = box.layers.some((layer) => (layers.get(layer)?.[2] ?? "same") !== "same");
    return isEdited ? { color: colorOf("changed"), tag: "changed" } : null;
  };
}
