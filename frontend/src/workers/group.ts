/** Lays out one group: the connected boxes in ranks, and those without edges in rows below. */
import { curve } from "./curve";
import type { GroupLayout, GroupRequest, Point, Size } from "./protocol";
import { type Ranked, rank } from "./ranks";

const GAP = 14;
/** About what fits beside the op panel. */
const COMFORTABLE_WIDTH = 900;

const flipSize = ({ width, height }: Size): Size => ({ width: height, height: width });
const flipPoint = ({ x, y }: Point): Point => ({ x: y, y: x });

export function layOutGroup(request: GroupRequest): GroupLayout {
  let ranked = rank(request);
  let turn = (point: Point) => point;
  // Many boxes side by side, as the layers in an optimizer, read better as a column.
  if (ranked.width > 1.4 * COMFORTABLE_WIDTH && ranked.widestRank > 4) {
    const sideways = rankSideways(request);
    if (sideways.width < 0.5 * ranked.width) [ranked, turn] = [sideways, flipPoint];
  }

  const nodes = ranked.nodes.map((point) => point && turn(point));
  let { width, height } = ranked;
  const limit = Math.max(width, COMFORTABLE_WIDTH);
  let [x, top] = [0, height && height + 2 * GAP];
  const corners = request.nodes.map((size, index) => {
    const known = nodes[index];
    if (known) return known;
    if (x > 0 && x + size.width > limit) [x, top] = [0, height + GAP];
    const corner = { x, y: top };
    width = Math.max(width, x + size.width);
    height = Math.max(height, top + size.height);
    x += size.width + GAP;
    return corner;
  });

  const shift = (width - ranked.width) / 2;
  const place = (point: Point) => ({ x: turn(point).x + shift, y: turn(point).y });
  return {
    width,
    height,
    nodes: corners.map((corner, index) => ({
      ...corner,
      x: corner.x + (nodes[index] ? shift : 0),
    })),
    routes: ranked.courses.map(({ waypoints, label }) => ({
      ...curve(waypoints, place),
      label: label && place(label),
    })),
  };
}

/** Its points are left flipped, because curves are drawn as if they ran downwards. */
function rankSideways({ nodes, edges }: GroupRequest): Ranked {
  const ranked = rank({
    nodes: nodes.map(flipSize),
    edges: edges.map((edge) => ({ ...edge, label: flipSize(edge.label) })),
  });
  return { ...ranked, ...flipSize(ranked) };
}
