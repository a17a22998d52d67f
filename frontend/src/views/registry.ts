import type { ComponentType } from "preact";
import { CompareView } from "./compare";
import { DevicesView } from "./devices";
import { GraphView } from "./graph";
import { LayersView } from "./layers";
import { MemoryView } from "./memory";
import { OpsView } from "./ops";
import { OverviewView } from "./overview";
import { TimelineView } from "./timeline";

export interface View {
  id: string;
  label: string;
  component: ComponentType;
}

/** In the order of the tabs. */
export const VIEWS: readonly [View, ...View[]] = [
  { id: "overview", label: "Overview", component: OverviewView },
  { id: "ops", label: "Ops", component: OpsView },
  { id: "layers", label: "Layers", component: LayersView },
  { id: "graph", label: "Graph", component: GraphView },
  { id: "devices", label: "Devices", component: DevicesView },
  { id: "timeline", label: "Timeline", component: TimelineView },
  { id: "memory", label: "Memory", component: MemoryView },
  { id: "compare", label: "Compare", component: CompareView },
];
