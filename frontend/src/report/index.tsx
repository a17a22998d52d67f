/** The script of a report: it draws the graphs that the file holds. The rest is plain HTML. */
import "../styles/theme.css";
import "../styles/base.css";
import "../styles/controls.css";
import "../styles/data.css";
import "../components/notice.css";
import "../views/compare/compare.css";
import "../views/graph/graph.css";
import "../views/timeline/parts.css";
import "./report.css";
import { signal } from "@preact/signals";
import { render } from "preact";
import { useMemo, useState } from "preact/hooks";
import { colorOf, KEYS, painter } from "../views/compare/paints";
import type { Marks, SideName } from "../views/compare/types";
import { colouring, Swatch } from "../views/graph/colouring";
import { GraphCanvas } from "../views/graph/GraphCanvas";
import type { GraphData, Group, Target } from "../views/graph/types";
import { type GraphSource, useGraph } from "../views/graph/useGraph";
import { layOutGroup } from "../workers/group";

/** What tb_opgraph/report/graph.py packs. */
export interface StoredGraph {
  first: GraphData;
  /** The groups that are closed at first. */
  others: Group[];
  changes: { side: SideName; marks: Marks } | null;
}

async function unpack(text: string): Promise<StoredGraph> {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

function sourceOf({ first, others }: StoredGraph): GraphSource {
  return {
    groups: async (_, ids) =>
      ids ? { ...first, groups: others.filter(({ id }) => ids.includes(id)) } : first,
    // A page that is opened from a file cannot start a worker everywhere.
    layOut: async (request) => layOutGroup(request),
  };
}

function Graph({ stored, label }: { stored: StoredGraph; label: string }) {
  const [settings] = useState({ scope: signal(""), plumbing: signal(""), open: signal("") });
  const [selection, select] = useState<Target>({});
  const graph = useGraph({}, 0, settings, sourceOf(stored));
  const { paint, legend } = useMemo(() => {
    const { changes, first } = stored;
    if (!changes) return colouring(first.step_us === null ? "phase" : "time", graph.drawing);
    const keys = KEYS.map((key) => (
      <Swatch key={key} color={colorOf(key)}>
        {key}
      </Swatch>
    ));
    return { paint: painter(changes.marks, changes.side), legend: keys };
  }, [graph.drawing]);
  return (
    <>
      <GraphCanvas {...{ label, graph, paint, selection }} onSelect={select} trace={false} />
      <div class="status-line graph-legend muted">
        {legend}
        <span class="graph-actions">Click a group to open it. Drag to pan.</span>
      </div>
    </>
  );
}

const darkness = matchMedia("(prefers-color-scheme: dark)");
darkness.onchange = () => document.documentElement.classList.toggle("dark", darkness.matches);
darkness.onchange(new MediaQueryListEvent("change"));

for (const holder of document.querySelectorAll<HTMLElement>("[data-graph]")) {
  // The wheel scrolls the report, and zooms only with Ctrl, which a pinch also sends.
  holder.addEventListener("wheel", (event) => event.ctrlKey || event.stopPropagation(), true);
  unpack(holder.dataset.graph ?? "").then((stored) => {
    holder.replaceChildren();
    render(<Graph stored={stored} label={holder.dataset.label ?? ""} />, holder);
  });
}
