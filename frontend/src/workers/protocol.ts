/** What the page and the layout worker say to each other. One request lays out one group. */

export interface Size {
  width: number;
  height: number;
}

export interface Point {
  x: number;
  y: number;
}

export type Rect = Point & Size;

export interface EdgeRequest {
  source: number;
  target: number;
  label: Size;
}

export interface GroupRequest {
  /** Sources before their targets, as far as cycles allow. */
  nodes: Size[];
  edges: EdgeRequest[];
}

export interface Route {
  /** SVG paths. */
  line: string;
  head: string;
  /** Null for an edge that took no part in the layout, and so has no room for a label. */
  label: Point | null;
}

export interface GroupLayout extends Size {
  /** Top left corners. */
  nodes: Point[];
  routes: Route[];
}

export type Reply = { id: number; layout: GroupLayout } | { id: number; error: string };
