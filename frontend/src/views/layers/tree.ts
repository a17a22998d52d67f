import type { Breakdown } from "../../api/types";

export interface Layer {
  /** Empty for the whole step, and for the ops that have no layer. */
  name: string;
  /** What its row is called. */
  label: string;
  parent: string;
  /** The row of a layer's own ops, which stands among the layers inside it. */
  is_own: boolean;
  cost: Breakdown;
  /** A fusion moved the time of a matmul or a convolution into or out of it. */
  blurred: boolean;
  /** By the key of a measure. */
  values: Record<string, unknown>;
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
  // In the order of the model, a layer's own ops come after the layers inside it.
  for (const layer of layers.toSorted((a, b) => Number(a.is_own) - Number(b.is_own))) {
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
  const allOps = countOps(closed.filter((each) => !each.is_own));
  for (let rows = closed.length; closed.length > 0; ) {
    closed.sort((a, b) => a.cost.op_count - b.cost.op_count);
    const layer = closed.pop() as Layer;
    const inside = layer.is_own ? [] : (children.get(layer.name) ?? []);
    // A Keras layer often has a few ops in a scope of their own, which is not worth a row.
    if (countOps(inside.filter((each) => !each.is_own)) <= layer.cost.op_count / 2) continue;
    const isModel = layer.cost.op_count > allOps / 2;
    if (!isModel && rows + inside.length > FIRST_SIGHT_ROWS) continue;
    open.add(layer.name);
    rows += inside.length;
    for (const each of inside) closed.push(each);
  }
  return open;
}

/** Rows without a value come last in either direction. */
export function comparer(value: (layer: Layer) => unknown, descending: boolean) {
  return (a: Layer, b: Layer) => {
    const [first, second] = [value(a), value(b)];
    if (first == null || second == null) return Number(first == null) - Number(second == null);
    const order =
      typeof first === "number"
        ? first - Number(second)
        : String(first).localeCompare(String(second), "en", { numeric: true });
    return descending ? -order : order;
  };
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
    const { name, is_own } = row.layer;
    const expanded = children.has(name) && !is_own ? isOpen(name) : undefined;
    rows.push({ ...row, expanded });
    if (expanded) enter(name, row.level + 1);
  }
  return rows;
}
