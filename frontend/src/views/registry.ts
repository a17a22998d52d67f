import type { ComponentType } from "preact";
import { GraphView } from "./graph";
import { TimelineView } from "./timeline";

export interface View {
  id: string;
  label: string;
  component: ComponentType;
}

/** In the order of the tabs. */
export const VIEWS: readonly [View, ...View[]] = [
  { id: "graph", label: "Graph", component: GraphView },
  { id: "timeline", label: "Timeline", component: TimelineView },
];
