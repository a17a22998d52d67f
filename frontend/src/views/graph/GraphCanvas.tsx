/** One graph that can be panned, zoomed, opened and selected in. It knows nothing of the URL. */
import "./canvas.css";
import type { Signal } from "@preact/signals";
import { useId, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { useData } from "../../api/useData";
import { link } from "../../components/link";
import { Crumbs } from "./Crumbs";
import { handleKey, ZOOM_STEP } from "./keys";
import { Minimap } from "./Minimap";
import { isTarget, marksFor } from "./marks";
import { BoxShape, EdgeShape, Frame, PortShape, Steady } from "./Shapes";
import { faceRect, type PlacedBox } from "./scene";
import type { Box, Hits, Paint, Target, Trace } from "./types";
import { useCamera } from "./useCamera";
import type { Drawing, Graph } from "./useGraph";

interface Props {
  /** Its accessible name. */
  label: string;
  graph: Graph;
  paint(box: Box): Paint | null;
  selection: Target;
  onSelect(target: Target): void;
  /** False leaves out the highlight of what feeds and follows the selection. */
  trace?: boolean;
  hits?: Hits;
  /** The id of the box of the hit that the user is at. */
  currentHit?: string;
  /** Where to keep the camera's position. */
  position?: Signal<string>;
}

export function GraphCanvas(props: Props) {
  const { drawing, error, busy, retry } = props.graph;
  return (
    <div class="graph-canvas" aria-busy={busy}>
      {drawing && drawing.scene.boxes.length > 0 && <Drawn {...props} drawing={drawing} />}
      {error && (
        <p class="graph-failure" role="alert">
          {error} {link("Try again", retry)}
        </p>
      )}
      {drawing?.scene.boxes.length === 0 && <p class="graph-message">There are no ops to draw.</p>}
      {busy && (
        <p class="graph-busy" role="status">
          Drawing…
        </p>
      )}
    </div>
  );
}

function Drawn(props: Props & { drawing: Drawing }) {
  const { graph, drawing, selection } = props;
  const { scene } = drawing;
  const svg = useRef<SVGSVGElement>(null);
  const prefix = useId();
  const [activeId, setActiveId] = useState("");

  // The keys go on from where a search or a link has led.
  useLayoutEffect(() => {
    if (drawing.focus?.action === "show") setActiveId(drawing.focus.id);
  }, [drawing]);

  const selected = scene.boxes.findLast(
    ({ box }) => isTarget(box, selection) && (box.op !== null || !selection.op),
  );
  const active = scene.byId.get(activeId) ?? selected ?? (scene.boxes[0] as PlacedBox);
  const camera = useCamera(svg, drawing, selected, props.position);

  // A click on a group opens it, and a trace would then fade what the user came to see.
  const traced = selection.op
    ? { op: selection.op }
    : selected?.box.opens.length === 0
      ? { layer: selection.layer }
      : null;
  const trace = useData<Trace>(
    traced && !selected?.open && props.trace !== false ? "graph_trace" : null,
    {
      ...drawing.params,
      ...traced,
    },
  );
  const marks = marksFor(
    selection,
    trace.loading ? undefined : trace.data,
    props.hits,
    props.currentHit,
  );
  const paints = useMemo(
    () => new Map(scene.boxes.map((placed) => [placed, props.paint(placed.box)])),
    [scene, props.paint],
  );

  function toggle({ box, open }: PlacedBox): void {
    if (box.opens.length) graph.toggle(box, !open);
  }

  function press(placed: PlacedBox): void {
    const { id, op, kind, layer } = placed.box;
    setActiveId(id);
    toggle(placed);
    if (kind === "op" && op !== null) props.onSelect({ op });
    else if (kind === "layer" && layer !== null) props.onSelect({ layer });
  }

  function goTo(placed: PlacedBox | null | undefined): void {
    if (!placed) return;
    setActiveId(placed.box.id);
    camera.include(faceRect(placed));
  }

  function onClick(event: MouseEvent): void {
    const shape = (event.target as Element).closest<SVGElement>("[data-box], [data-port]");
    const box = scene.boxes[Number(shape?.dataset.box)];
    const port = scene.ports[Number(shape?.dataset.port)]?.port;
    svg.current?.parentElement?.focus({ preventScroll: true });
    if (box) press(box);
    if (port) graph.showPath(port.path);
  }

  return (
    <>
      <div
        class="graph-tree"
        role="tree"
        tabIndex={0}
        aria-label={props.label}
        aria-activedescendant={`${prefix}-${active.box.number}`}
        onClick={onClick}
        onKeyDown={(event) => handleKey(event, { scene, camera, active, goTo, toggle, press })}
      >
        <svg ref={svg} class="graph-drawing" role="none">
          <g>
            {/* biome-ignore lint/a11y/noAriaHiddenOnFocusable: nothing in it takes the focus */}
            <g aria-hidden="true">
              {scene.boxes.map(
                (placed) =>
                  placed.open && (
                    <Frame key={placed.box.id} placed={placed} marks={marks.box(placed)} />
                  ),
              )}
              {scene.edges.map((placed, index) => {
                const mark = marks.edge(placed);
                return (
                  <Steady key={index} on={[placed, mark]}>
                    {() => <EdgeShape placed={placed} marks={mark} />}
                  </Steady>
                );
              })}
              {scene.ports.map((placed, index) => (
                <PortShape key={index} placed={placed} index={index} />
              ))}
            </g>
            {scene.boxes.map((placed, index) => {
              const mark = `${marks.box(placed)}${placed === active ? " active" : ""}`;
              const paint = paints.get(placed) ?? null;
              const id = `${prefix}-${placed.box.number}`;
              return (
                <Steady
                  key={placed.box.id}
                  on={[placed, mark, paint?.color, paint?.strength, paint?.tag]}
                >
                  {() => <BoxShape {...{ placed, id, index, paint }} marks={mark} />}
                </Steady>
              );
            })}
          </g>
        </svg>
      </div>
      <Crumbs scene={scene} camera={camera} />
      <Minimap scene={scene} camera={camera} paints={paints} />
      <div class="graph-zoom">
        <button
          type="button"
          aria-label="Zoom in"
          title="Zoom in (+)"
          onClick={() => camera.zoomBy(ZOOM_STEP)}
        >
          +
        </button>
        <button
          type="button"
          aria-label="Zoom out"
          title="Zoom out (-)"
          onClick={() => camera.zoomBy(1 / ZOOM_STEP)}
        >
          −
        </button>
        <button type="button" title="Show the whole graph (0)" onClick={() => camera.fit(scene)}>
          Fit
        </button>
      </div>
    </>
  );
}
