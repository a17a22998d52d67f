import type { Breakdown } from "../../api/types";

export interface Layer {
  /** Empty for the ops that have no layer. */
  name: string;
  parent: string;
  cost: Breakdown;
  /** A fusion moved the time of a matmul or a convolution into or out of it. */
  blurred: boolean;
  parameters: number | null;
  flops: number | null;
}

export interface TreeRow {
  layer: Layer;
  level: number;
  /** Undefined for a layer with none inside. */
  expanded?: boolean;
}

export type Children = ReadonlyMap<string, Layer[]>;

/** Rows that fill a screen without a click. */
const FIRST_SIGHT_ROWS = 24;

export function childrenOf(layers: Layer[]): Children {
  const children = new Map<string, Layer[]>();
  for (const layer of layers) {
    if (!children.has(layer.parent)) children.set(layer.parent, []);
    children.get(layer.parent)?.push(layer);
  }
  return children;
}

const countOps = (layers: Layer[]) => layers.reduce((sum, each) => sum + each.cost.op_count, 0);

/** Opens the largest layers for as long as there is room, and always the one that is the model. */
export function openAtFirst(children: Children): Set<string> {
  const open = new Set<string>();
  const closed = [...(children.get("") ?? [])];
  const allOps = countOps(closed);
  for (let rows = closed.length; closed.length > 0; ) {
    closed.sort((a, b) => a.cost.op_count - b.cost.op_count);
    const layer = closed.pop() as Layer;
    const inside = children.get(layer.name) ?? [];
    // A Keras layer often has a few ops in a scope of their own, which is not worth a row.
    if (countOps(inside) < layer.cost.op_count / 2) continue;
    const isModel = layer.cost.op_count > allOps / 2;
    if (!isModel && rows + inside.length > FIRST_SIGHT_ROWS) continue;
    open.add(layer.name);
    rows += inside.length;
    for (const each of inside) closed.push(each);
  }
  return open;
}

export function visibleRows(
  children: Children,
  isOpen: (name: string) => boolean,
  compare?: (a: Layer, b: Layer) => number,
): TreeRow[] {
  const rows: TreeRow[] = [];
  const pending: TreeRow[] = [];
  const enter = (name: string, level: number) => {
    const inside = [...(children.get(name) ?? [])];
    if (compare) inside.sort(compare);
    for (const layer of inside.reverse()) pending.push({ layer, level });
  };
  enter("", 1);
  for (let row = pending.pop(); row; row = pending.pop()) {
    const { name } = row.layer;
    const expanded = children.has(name) ? isOpen(name) : undefined;
    rows.push({ ...row, expanded });
    if (expanded) enter(name, row.level + 1);
  }
  return rows;
}
