import type { ComponentType } from "preact";
import type { OpenedSnapshot } from "../api/types";
import { CompareView } from "./compare";
import { DevicesView } from "./devices";
import { GraphView } from "./graph";
import { KernelsView } from "./kernels";
import { LayersView } from "./layers";
import { MemoryView } from "./memory";
import { OpsView } from "./ops";
import { OverviewView } from "./overview";
import { RanksView } from "./ranks";
import { TimelineView } from "./timeline";

export interface View {
  id: string;
  label: string;
  component: ComponentType;
  /** Without it, the view has a tab for every snapshot. */
  applies?: (snapshot: OpenedSnapshot) => boolean;
  /** It names its own snapshots, and so needs none to be open. */
  standsAlone?: boolean;
}

/** In the order of the tabs. */
export const VIEWS: readonly [View, ...View[]] = [
  { id: "overview", label: "Overview", component: OverviewView },
  { id: "ops", label: "Ops", component: OpsView },
  { id: "layers", label: "Layers", component: LayersView },
  { id: "kernels", label: "Kernels", component: KernelsView, applies: (s) => s.has_kernels },
  { id: "graph", label: "Graph", component: GraphView },
  { id: "devices", label: "Devices", component: DevicesView },
  { id: "ranks", label: "Ranks", component: RanksView, applies: (s) => s.has_ranks },
  { id: "timeline", label: "Timeline", component: TimelineView },
  { id: "memory", label: "Memory", component: MemoryView },
  { id: "compare", label: "Compare", component: CompareView, standsAlone: true },
];

export function viewsOf(snapshot: OpenedSnapshot | null): View[] {
  return VIEWS.filter((each) => !snapshot || (each.applies?.(snapshot) ?? true));
}
