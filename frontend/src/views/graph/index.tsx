import "./graph.css";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { useData } from "../../api/hooks";
import { Icon } from "../../components/Icon";
import { Menu } from "../../components/Menu";
import { Segmented } from "../../components/Segmented";
import { Select } from "../../components/Select";
import { capitalize } from "../../format";
import {
  opened,
  search,
  searchParams,
  selectedLayer,
  selectedOp,
  snapshotParams,
  view,
} from "../../state/app";
import { hashParam } from "../../state/hash";
import { keptPlace } from "../../state/places";
import { type ColourBy, colouring, Swatch } from "./colouring";
import { saveDot, saveSvg } from "./exports";
import { GraphCanvas } from "./GraphCanvas";
import { SearchHits, searchPlace } from "./SearchHits";
import { type BoxCriticalPath, type BoxMemory, type Hits, SCOPES, type Target } from "./types";
import { type Drawing, type Graph, useGraph } from "./useGraph";

const settings = {
  scope: hashParam("graph.scope"),
  plumbing: hashParam("graph.plumbing"),
  open: hashParam("graph.open"),
};
const colourBy = hashParam("graph.colour");
const position = hashParam("graph.at");

const FILES = { svg: "SVG, as drawn", dot: "DOT, as drawn", all: "DOT, with every op" };

/** What the graph has gone to already. A reload of this view goes to its stored position instead. */
const seen =
  view.peek() === "graph" && position.peek()
    ? { op: selectedOp.peek(), layer: selectedLayer.peek(), search: search.peek() }
    : { op: "", layer: "", search: "" };

/** What the user went to last, and stays at in another part of the step. */
const visited = () => keptPlace<{ target?: Target }>("graph", {});

function select({ op, layer }: Target): void {
  visited().target = { op, layer };
  if (op !== undefined) seen.op = selectedOp.value = op;
  if (layer !== undefined) seen.layer = selectedLayer.value = layer;
}

/** Goes to what is selected elsewhere: in another view, or in the op panel. */
function useFollowSelection(graph: Graph, op: string, layer: string): void {
  useEffect(() => {
    // Without a position, this is a snapshot that was not drawn yet.
    if (!position.peek()) Object.assign(seen, { op: "", layer: "" });
    const target = op && op !== seen.op ? { op } : layer && layer !== seen.layer && { layer };
    if (target) graph.reveal(target);
    visited().target =
      target || (visited().target ?? (op ? { op } : layer ? { layer } : undefined));
    Object.assign(seen, { op, layer });
  }, [op, layer]);
}

function useOverlay<T>(isWanted: boolean, route: string, drawing?: Drawing) {
  const revision = opened.value?.revision;
  const remote = useData<T>(isWanted && drawing ? route : null, drawing?.params, revision);
  return [remote.loading ? undefined : remote.data, remote.error] as const;
}

export function GraphView() {
  const graph = useGraph(snapshotParams.value, opened.value?.revision ?? 0, settings);
  const { drawing } = graph;
  const root = useRef<HTMLDivElement>(null);
  const [failure, setFailure] = useState("");
  const [currentHit, setCurrentHit] = useState(searchPlace().target?.box);
  const [op, layer, query] = [selectedOp.value, selectedLayer.value, search.value];
  const isNewSearch = query !== seen.search && op === seen.op;
  useFollowSelection(graph, op, layer);
  useEffect(() => () => void Object.assign(seen, { search: search.peek() }), []);
  const hits = useData<Hits>(query.trim() && drawing ? "graph_search" : null, {
    ...drawing?.params,
    ...searchParams.value,
  });

  const ways: ColourBy[] = ["phase", "memory", "device"];
  if (opened.value?.why_no_replay === null) ways.unshift("critical");
  if (opened.value?.steps.length) ways.unshift("time");
  const by = ways.find((way) => way === colourBy.value) ?? (ways[0] as ColourBy);
  const [memory, noMemory] = useOverlay<BoxMemory>(by === "memory", "graph_memory", drawing);
  const [critical, noPath] = useOverlay<BoxCriticalPath>(
    by === "critical",
    "graph_critical",
    drawing,
  );
  const { paint, legend } = useMemo(
    () => colouring(by, drawing, { memory, critical, error: noMemory ?? noPath }),
    [by, drawing, memory, critical, noMemory, noPath],
  );

  async function save(format: string) {
    const svg = root.current?.querySelector<SVGSVGElement>(".graph-drawing");
    if (!drawing || !svg) return;
    setFailure("");
    if (format === "svg") saveSvg(drawing, svg);
    else await saveDot(drawing, format === "all").catch((error) => setFailure(error.message));
  }

  return (
    <div class="graph-view" ref={root}>
      <div class="toolbar">
        <Segmented
          label="Part of the step"
          value={settings.scope.value || (drawing?.data.scope ?? "forward")}
          options={SCOPES}
          onChange={(scope) => graph.changeScope(scope, visited().target)}
        />
        <Select
          label="Colour by"
          value={by}
          options={ways.map((way) => ({
            value: way,
            label: way === "critical" ? "Critical path" : capitalize(way),
          }))}
          onChange={(way) => {
            colourBy.value = way;
          }}
        />
        <label
          class="check"
          title="Constants, variable reads, identities, control edges, and the ops that the runtime added"
        >
          <input
            type="checkbox"
            checked={settings.plumbing.value === "1"}
            onChange={(event) => {
              settings.plumbing.value = event.currentTarget.checked ? "1" : "";
            }}
          />
          Plumbing
        </label>
        {query.trim() && (
          <SearchHits
            graph={graph}
            hits={hits}
            query={JSON.stringify(searchParams.value)}
            isNew={isNewSearch}
            onShow={(target) => {
              visited().target = target;
              setCurrentHit(target.box);
            }}
          />
        )}
        <span class="graph-actions">
          <button
            type="button"
            class="button"
            title="Close the groups that were opened, and go to the start"
            onClick={() => {
              visited().target = undefined;
              graph.reset();
            }}
          >
            Reset
          </button>
          <Menu
            label={
              <>
                <Icon name="download" />
                Save graph
              </>
            }
          >
            {(close) =>
              Object.entries(FILES).map(([format, label]) => (
                <button
                  key={format}
                  type="button"
                  class="row-button"
                  onClick={() => {
                    close();
                    save(format);
                  }}
                >
                  {label}
                </button>
              ))
            }
          </Menu>
        </span>
      </div>
      {failure && (
        <p class="graph-note" role="alert">
          {failure}
        </p>
      )}
      <Limits graph={graph} />
      <GraphCanvas
        label="Graph"
        graph={graph}
        paint={paint}
        selection={{ op: op || undefined, layer: layer || undefined }}
        onSelect={select}
        hits={hits.loading ? undefined : hits.data}
        currentHit={currentHit}
        position={position}
      />
      <div class="status-line graph-legend muted">
        {legend}
        {op ? (
          <span class="graph-actions">
            <Swatch color="var(--graph-feeds)">feeds the selected op</Swatch>
            <Swatch color="var(--graph-follows)">follows it</Swatch>
          </span>
        ) : (
          <span class="graph-actions">{hint(graph)}</span>
        )}
      </div>
    </div>
  );
}

function hint({ drawing }: Graph): string {
  const shapes = drawing?.scene.edges.flatMap(({ edge }) => edge.shapes) ?? [];
  const lacksShapes =
    drawing?.data.source === "graph" && shapes.filter(Boolean).length < shapes.length / 2;
  return lacksShapes
    ? "This log lacks most shapes: tb_opgraph.Callback and tb_opgraph.record log them."
    : "Click a group to open it. Drag to pan, scroll to zoom.";
}

/** Says what the log lacks for a full drawing, and how to log it. */
function Limits({ graph }: { graph: Graph }) {
  const source = graph.drawing?.data.source;
  if (!source || source === "graph") return null;
  return (
    <p class="graph-note">
      {source === "keras"
        ? "Only Keras' description of the layers was logged, so the edges join layers, not ops."
        : "No graph was logged with this profile, so there are no edges. Its ops are grouped by layer, in the order in which they first ran."}{" "}
      To log the graph, loop over <code>tb_opgraph.record(batches, logdir)</code>, or give Keras'{" "}
      <code>fit</code> a <code>tb_opgraph.Callback(logdir)</code>.
    </p>
  );
}
