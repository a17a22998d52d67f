/** The lanes' names beside the canvas, and what the pointer and the keys do on it. */
import type { RefObject } from "preact";
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Phase } from "../../api/types";
import { PhaseLabel } from "../../components/Phase";
import { formatTime } from "../../format";
import { selectedOp } from "../../state/app";
import { hashParam } from "../../state/hash";
import { dark } from "../../state/theme";
import { AXIS_HEIGHT, formatInstant, readPalette } from "./draw";
import {
  causeOf,
  endOf,
  findOp,
  nearest,
  opOf,
  type Spot,
  type StepEvents,
  stack as stackLanes,
  startOf,
} from "./events";
import { PartLabel } from "./parts";
import { middleOf, Plot } from "./plot";

export const ZOOM_STEP = 2;
const TIP_WIDTH = 380;
const px = (length: number) => `${length}px`;

/** "<span of the step>,<from>,<to>" in nanoseconds. The span ties the range to its step. */
const storedRange = hashParam("timeline.range");

interface Props {
  events: StepEvents;
  matches: boolean[] | null;
  plot: RefObject<Plot | null>;
}

interface Pointed {
  spot: Spot;
  x: number;
  y: number;
}

export function Lanes({ events, matches, plot }: Props) {
  const scroller = useRef<HTMLDivElement>(null);
  const canvas = useRef<HTMLCanvasElement>(null);
  const [pointed, setPointed] = useState<Pointed | null>(null);
  /** Where the keys go on from. */
  const cursor = useRef<Spot | null>(null);
  const stack = useMemo(() => stackLanes(events.lanes, events.waits), [events]);
  const palette = useMemo(readPalette, [dark.value]);
  const selected = useMemo(
    () => events.ops.name.indexOf(selectedOp.value),
    [events, selectedOp.value],
  );
  const picture = { events, stack, selected, matches, palette, pointed: pointed?.spot ?? null };

  useLayoutEffect(() => {
    if (!canvas.current || !scroller.current) return;
    const [span, from = Number.NaN, to = Number.NaN] = storedRange.peek().split(",").map(Number);
    const made = new Plot(
      canvas.current,
      scroller.current,
      picture,
      () => setPointed(null),
      (range) => {
        storedRange.value = range ? [events.span_ns, ...range.map(Math.round)].join(",") : "";
      },
    );
    plot.current = made;
    setPointed(null);
    cursor.current = null;
    if (span === events.span_ns && Number.isFinite(from + to)) {
      made.showRange(from, to);
      cursor.current = findOp(stack.tracks, selected);
    }
    return () => made.dispose();
  }, [events]);

  useLayoutEffect(() => plot.current?.repaint(picture));

  useEffect(() => {
    if (cursor.current && opOf(cursor.current) === selected) return;
    const spot = findOp(stack.tracks, selected);
    if (!spot) return;
    cursor.current = spot;
    plot.current?.show(spot, true);
  }, [events, selected]);

  function select(spot: Spot | null | undefined): void {
    if (!spot) return;
    cursor.current = spot;
    if (!causeOf(spot)) selectedOp.value = events.ops.name[opOf(spot)] ?? "";
  }

  function goTo(spot: Spot | null): void {
    if (!spot || !plot.current || !(spot.index in spot.track.row.op)) return;
    cursor.current = spot;
    plot.current.show(spot);
    setPointed({ spot, ...plot.current.pointOf(spot) });
  }

  function onKeyDown(event: KeyboardEvent): void {
    const [at, first] = [cursor.current, stack.tracks.find(({ causes }) => !causes)];
    if (!first || event.ctrlKey || event.metaKey || event.altKey) return;
    const move = (right: number, down: number) => {
      if (!at) return goTo(nearest(first, plot.current?.view.startNs ?? 0));
      const track = stack.tracks[stack.tracks.indexOf(at.track) + down];
      if (track) goTo(down ? nearest(track, middleOf(at)) : { track, index: at.index + right });
    };
    const actions: Record<string, () => void> = {
      ArrowLeft: () => (event.shiftKey ? plot.current?.panBy(-0.2) : move(-1, 0)),
      ArrowRight: () => (event.shiftKey ? plot.current?.panBy(0.2) : move(1, 0)),
      ArrowUp: () => move(0, -1),
      ArrowDown: () => move(0, 1),
      Enter: () => select(at),
      " ": () => select(at),
      "+": () => plot.current?.zoomBy(ZOOM_STEP, at),
      "=": () => plot.current?.zoomBy(ZOOM_STEP, at),
      "-": () => plot.current?.zoomBy(1 / ZOOM_STEP, at),
      "0": () => plot.current?.showRange(0, Infinity),
    };
    if (!actions[event.key]) return;
    event.preventDefault();
    setPointed(null);
    actions[event.key]?.();
  }

  const spotAt = (event: MouseEvent) => plot.current?.spotAt(event.offsetX, event.offsetY);
  const names = useMemo(() => {
    return stack.bands.map(({ device, lane, y, height }) => (
      <div
        key={y}
        class={lane ? "lane" : "device"}
        style={{ height: px(height) }}
        title={lane?.name ?? device}
      >
        <span>{lane?.name ?? device}</span>
      </div>
    ));
  }, [stack]);

  return (
    <div class="timeline-lanes" ref={scroller} onScroll={() => plot.current?.repaint()}>
      <div class="timeline-names">
        <div class="corner" style={{ height: px(AXIS_HEIGHT) }} />
        {names}
      </div>
      <div class="timeline-plot">
        {/* biome-ignore lint/a11y/noInteractiveElementToNoninteractiveRole: it takes the arrow keys */}
        <canvas
          ref={canvas}
          role="application"
          tabindex={0}
          aria-label="Timeline. Arrow keys move between events, Enter selects, plus and minus zoom."
          style={{ cursor: pointed ? "pointer" : "grab" }}
          onClick={(event) => select(spotAt(event))}
          onKeyDown={onKeyDown}
          onBlur={() => setPointed(null)}
          onPointerLeave={() => setPointed(null)}
          onPointerMove={(event) => {
            const spot = event.buttons ? null : spotAt(event);
            setPointed(spot ? { spot, x: event.offsetX, y: event.offsetY } : null);
          }}
        />
        <div role="status">
          {pointed && canvas.current && (
            <Tip events={events} pointed={pointed} canvas={canvas.current} />
          )}
        </div>
      </div>
    </div>
  );
}

function Tip({
  events,
  pointed,
  canvas,
}: {
  events: StepEvents;
  pointed: Pointed;
  canvas: HTMLElement;
}) {
  const { track, index } = pointed.spot;
  const [op, cause] = [opOf(pointed.spot), causeOf(pointed.spot)];
  const [start, end] = [startOf(track.row, index), endOf(track.row, index)];
  const corner = canvas.getBoundingClientRect();
  const [x, y] = [corner.left + pointed.x, corner.top + pointed.y];
  const style = {
    maxWidth: px(TIP_WIDTH),
    ...(x + TIP_WIDTH + 20 < innerWidth
      ? { left: px(x + 12) }
      : { right: px(innerWidth - x + 12) }),
    ...(y + 130 < innerHeight ? { top: px(y + 16) } : { bottom: px(innerHeight - y + 16) }),
  };
  return (
    <div class="timeline-tip" style={style}>
      <strong>{cause?.label ?? events.ops.name[op]}</strong>
      {cause ? (
        <div>
          <PartLabel part={cause.part} label={cause.part_label} />
        </div>
      ) : (
        <div>
          <PhaseLabel phase={events.ops.phase[op] as Phase} /> ·{" "}
          {events.ops.type[op] || "type not logged"}
        </div>
      )}
      <div>
        {cause ? "For " : track.row.is_launch[index] ? "Launched in " : "Ran for "}
        {formatTime((end - start) / 1000)}, from{" "}
        {formatInstant(start, Math.max(1, Math.min(end - start, start / 100)))}
      </div>
      <div class="muted">{track.lane.name}</div>
    </div>
  );
}
