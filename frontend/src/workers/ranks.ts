/** Puts connected boxes in ranks with dagre, and finds courses for the edges that cross no box. */
import { graphlib, layout } from "@dagrejs/dagre";
import type { EdgeRequest, GroupRequest, Point, Rect, Size } from "./protocol";

/** Dagre's time grows with the ranks that edges pass. Past this many, it gets the shortest only. */
const SPAN_BUDGET = 500;
const CORNER = 14;
const MAX_BEND_ROOM = 60;

export interface Course {
  waypoints: Point[];
  label: Point | null;
}

export interface Ranked extends Size {
  /** Top left corners; undefined for a box without edges. */
  nodes: (Point | undefined)[];
  courses: Course[];
  widestRank: number;
}

export function rank({ nodes, edges }: GroupRequest): Ranked {
  const connected = new Set(edges.flatMap((edge) => [edge.source, edge.target]));
  if (connected.size === 0) return { width: 0, height: 0, nodes: [], courses: [], widestRank: 0 };

  const graph = new graphlib.Graph({ multigraph: true });
  graph.setGraph({ ranksep: 24, nodesep: 20, edgesep: 14, marginx: 2 });
  nodes.forEach((size, index) => {
    if (connected.has(index)) graph.setNode(`n${index}`, { ...size });
  });
  for (const edge of affordable(nodes.length, edges)) {
    graph.setEdge(downwards(edge), { ...edge.label, labelpos: "c" });
  }
  layout(graph);
  keepReadingOrder(graph);
  makeRoomForBends(graph);

  // Edges run straight through a rank, and bend only in the gaps between ranks.
  const bands = new Map<number, { half: number; count: number }>();
  const widen = (y: number, height: number, count: number) => {
    const band = bands.get(Math.round(y)) ?? { half: 0, count: 0 };
    bands.set(Math.round(y), { half: Math.max(band.half, height / 2), count: band.count + count });
  };
  const halfAt = (y: number) => bands.get(Math.round(y))?.half ?? 0;
  for (const name of graph.nodes()) widen(graph.node(name).y, graph.node(name).height, 1);
  for (const edge of graph.edges()) widen(graph.edge(edge).y, graph.edge(edge).height, 0);

  // Beside a tall open group, a box lies close to what feeds it, or else to what it feeds.
  const fed = new Set(edges.map((edge) => edge.target));
  const centreOf = (index: number): number => {
    const { y, height } = graph.node(`n${index}`);
    return y + (fed.has(index) ? -1 : 1) * (halfAt(y) - height / 2);
  };

  const courses = edges.map(({ source, target }): Course => {
    const [from, to]: [Rect, Rect] = [graph.node(`n${source}`), graph.node(`n${target}`)];
    const laid = graph.edge(downwards({ source, target }));
    const down = to.y >= from.y ? 1 : -1;
    const inner: Point[] = laid ? laid.points.slice(1, -1) : [];
    if (source > target) inner.reverse();
    const start = attach(from, inner[0] ?? to);
    const end = attach(to, inner.at(-1) ?? from);
    return {
      waypoints: [
        { x: start, y: centreOf(source) + (down * from.height) / 2 },
        { x: start, y: from.y + down * halfAt(from.y) },
        ...inner.flatMap(({ x, y }) => [
          { x, y: y - down * halfAt(y) },
          { x, y: y + down * halfAt(y) },
        ]),
        { x: end, y: to.y - down * halfAt(to.y) },
        { x: end, y: centreOf(target) - (down * to.height) / 2 },
      ],
      label: laid ? { x: laid.x, y: laid.y } : null,
    };
  });

  return {
    width: graph.graph().width,
    height: graph.graph().height,
    nodes: nodes.map(({ width, height }, index) => {
      const centre = graph.node(`n${index}`);
      return centre && { x: centre.x - width / 2, y: centreOf(index) - height / 2 };
    }),
    courses,
    widestRank: Math.max(...[...bands.values()].map((band) => band.count)),
  };
}

/** The boxes come in reading order, which says where a cycle opens. Dagre would choose anew. */
function downwards({ source, target }: Pick<EdgeRequest, "source" | "target">): graphlib.Edge {
  const [v, w] = [Math.min(source, target), Math.max(source, target)];
  return { v: `n${v}`, w: `n${w}`, name: source < target ? "down" : "up" };
}

/** A layout and its mirror image are the same to dagre. Earlier boxes should come first. */
function keepReadingOrder(graph: graphlib.Graph): void {
  const lastOfRank = new Map<number, number>();
  const nodes: Point[] = graph.nodes().map((name) => graph.node(name));
  let votes = 0;
  for (const { x, y } of nodes) {
    votes += Math.sign(x - (lastOfRank.get(y) ?? x));
    lastOfRank.set(y, x);
  }
  if (votes >= 0) return;
  const bends = graph.edges().flatMap((edge) => [graph.edge(edge), ...graph.edge(edge).points]);
  for (const point of [...nodes, ...bends]) point.x = graph.graph().width - point.x;
}

/** Dagre keeps all ranks equally close, which flattens an edge that has far to go sideways. */
function makeRoomForBends(graph: graphlib.Graph): void {
  const room = new Map<number, number>();
  const points: Point[] = graph.nodes().map((name) => graph.node(name));
  for (const edge of graph.edges()) {
    const laid = graph.edge(edge);
    const [from, to]: [Rect, Rect] = [graph.node(edge.v), graph.node(edge.w)];
    const inner: Point[] = laid.points.slice(1, -1);
    let last = { x: attach(from, inner[0] ?? to), y: from.y };
    for (const next of [...inner, { x: attach(to, inner.at(-1) ?? from), y: to.y }]) {
      const lower = Math.round(Math.max(last.y, next.y));
      const wanted = Math.min(MAX_BEND_ROOM, 2.5 * Math.sqrt(Math.abs(next.x - last.x)));
      room.set(lower, Math.max(room.get(lower) ?? 0, Math.round(wanted)));
      last = next;
    }
    points.push(laid, ...inner);
  }
  const gaps = [...room];
  const above = (y: number) =>
    gaps.reduce((sum, [at, extra]) => sum + (at <= Math.round(y) ? extra : 0), 0);
  for (const point of points) point.y += above(point.y);
  graph.graph().height += above(Infinity);
}

/** Where an edge meets a box whose centre is given: as straight on as the corners allow. */
function attach(box: Rect, toward: Point): number {
  const reach = Math.max(0, box.width / 2 - CORNER);
  return Math.min(box.x + reach, Math.max(box.x - reach, toward.x));
}

function affordable(count: number, edges: EdgeRequest[]): EdgeRequest[] {
  const depths = new Array<number>(count).fill(0);
  const depth = (node: number) => depths[node] ?? 0;
  for (const { source, target } of edges.toSorted((a, b) => a.source - b.source)) {
    if (source < target) depths[target] = Math.max(depth(target), depth(source) + 1);
  }
  const span = (edge: EdgeRequest) => Math.abs(depth(edge.target) - depth(edge.source)) || 1;
  let spent = 0;
  const kept = new Set(
    edges
      .toSorted((a, b) => span(a) - span(b))
      .filter((edge) => {
        spent += span(edge);
        return spent <= SPAN_BUDGET;
      }),
  );
  return edges.filter((edge) => kept.has(edge));
}
