/** Lays out the open groups from the inside out, and gives everything its place in the drawing. */
import type { GroupLayout, GroupRequest, Point, Rect, Route, Size } from "../../workers/protocol";
import { detail, edgeLabel, portLabel, SMALL_FONT, shorten, TITLE_FONT, textWidth } from "./text";
import type { Box, Edge, Group, Port } from "./types";

export const BOX_HEIGHT = 42;
export const TEXT_INSET = 12;
export const CHEVRON_WIDTH = 14;
const TAG_WIDTH = 58;
const PORT_HEIGHT = 20;
export const LABEL_HEIGHT = 13;
const PADDING = 14;

/** The two lines of a closed box, which an open one keeps as its heading. */
export interface Face {
  title: string;
  detail: string;
  width: number;
  tagRoom: number;
}

export interface PlacedBox extends Rect {
  box: Box;
  face: Face;
  open: boolean;
  parent: PlacedBox | null;
  level: number;
}

export interface PlacedPort extends Rect {
  port: Port;
  label: string;
}

export interface PlacedEdge {
  edge: Edge;
  route: Route;
  origin: Point;
  /** Of the group that it lies in. */
  level: number;
  label: string;
  /** The numbers of the boxes at its two ends: several for a port. */
  from: number[];
  to: number[];
}

export interface Scene extends Size {
  /** Each group before its children. */
  boxes: PlacedBox[];
  byId: Map<string, PlacedBox>;
  ports: PlacedPort[];
  edges: PlacedEdge[];
}

export type LayOut = (request: GroupRequest) => Promise<GroupLayout>;

interface Member extends Size {
  box?: { data: Box; face: Face; inside?: Arranged };
  port?: { data: Port; label: string };
}

interface Arranged {
  group: Group;
  members: Member[];
  layout: GroupLayout;
}

function faceOf(box: Box): Face {
  const indent = box.opens.length ? CHEVRON_WIDTH : 0;
  const title = shorten(box.label, TITLE_FONT, box.kind === "part" ? 360 : 240);
  const second = shorten(detail(box), SMALL_FONT, 380);
  const titleWidth = indent + textWidth(title, TITLE_FONT) + 6;
  const width = Math.max(titleWidth + TAG_WIDTH, textWidth(second, SMALL_FONT)) + 2 * TEXT_INSET;
  return { title, detail: second, width, tagRoom: width - 2 * TEXT_INSET - titleWidth };
}

/** Layers side by side get one width, which is calmer to read. */
function facesOf(boxes: Box[]): Face[] {
  const faces = boxes.map(faceOf);
  const isLayer = (index: number) => boxes[index]?.kind !== "op";
  const widest = Math.max(...faces.filter((_, index) => isLayer(index)).map((f) => f.width));
  return faces.map((face, index) =>
    isLayer(index) ? { ...face, width: widest, tagRoom: face.tagRoom + widest - face.width } : face,
  );
}

function portMember(data: Port, isInput: boolean): Member {
  const label = portLabel(data, isInput);
  return { width: textWidth(label, SMALL_FONT) + 20, height: PORT_HEIGHT, port: { data, label } };
}

async function arrange(
  group: Group,
  opened: (id: string) => Group | undefined,
  layOut: LayOut,
): Promise<Arranged> {
  const boxes = await Promise.all(
    facesOf(group.boxes).map(async (face, index): Promise<Member> => {
      const data = group.boxes[index] as Box;
      const content = data.opens.length ? opened(data.id) : undefined;
      if (!content) return { width: face.width, height: BOX_HEIGHT, box: { data, face } };
      const inside = await arrange(content, opened, layOut);
      return {
        width: Math.max(face.width, inside.layout.width + 2 * PADDING),
        height: BOX_HEIGHT + inside.layout.height + 2 * PADDING,
        box: { data, face, inside },
      };
    }),
  );
  const members = [
    ...group.inputs.map((port) => portMember(port, true)),
    ...boxes,
    ...group.outputs.map((port) => portMember(port, false)),
  ];
  const layout = await layOut({
    nodes: members.map(({ width, height }) => ({ width, height })),
    edges: group.edges.map((edge) => ({
      source: edge.source,
      target: edge.target,
      label: { width: textWidth(edgeLabel(edge), SMALL_FONT) + 4, height: LABEL_HEIGHT },
    })),
  });
  return { group, members, layout };
}

function place(arranged: Arranged, origin: Point, parent: PlacedBox | null, scene: Scene): void {
  const { group, members, layout } = arranged;
  members.forEach(({ width, height, box, port }, index) => {
    const corner = layout.nodes[index] as Point;
    const rect = { x: origin.x + corner.x, y: origin.y + corner.y, width, height };
    if (port) scene.ports.push({ ...rect, port: port.data, label: port.label });
    if (!box) return;
    const level = (parent?.level ?? 0) + 1;
    const placed = { ...rect, box: box.data, face: box.face, open: !!box.inside, parent, level };
    scene.boxes.push(placed);
    scene.byId.set(box.data.id, placed);
    if (!box.inside) return;
    const x = rect.x + (width - box.inside.layout.width) / 2;
    place(box.inside, { x, y: rect.y + BOX_HEIGHT + PADDING }, placed, scene);
  });
  const numbers = (index: number) => {
    const { box, port } = members[index] as Member;
    return box ? [box.data.number] : (port?.data.numbers ?? []);
  };
  group.edges.forEach((edge, index) => {
    const route = layout.routes[index] as Route;
    const [from, to] = [numbers(edge.source), numbers(edge.target)];
    scene.edges.push({
      edge,
      route,
      origin,
      level: parent?.level ?? 0,
      label: edgeLabel(edge),
      from,
      to,
    });
  });
}

/** `opened` gives the content of a group that is open. */
export async function buildScene(
  root: Group,
  opened: (id: string) => Group | undefined,
  layOut: LayOut,
): Promise<Scene> {
  const arranged = await arrange(root, opened, layOut);
  const { width, height } = arranged.layout;
  const scene: Scene = { width, height, boxes: [], byId: new Map(), ports: [], edges: [] };
  place(arranged, { x: 0, y: 0 }, null, scene);
  return scene;
}

/** The box itself if it is closed, else its heading. */
export function faceRect({ x, y, width, face }: PlacedBox): Rect {
  return { x: x + (width - face.width) / 2, y, width: face.width, height: BOX_HEIGHT };
}
