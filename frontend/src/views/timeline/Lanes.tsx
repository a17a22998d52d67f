/** The lanes' names beside the canvas, and what the pointer and the keys do on it. */
import type { RefObject } from "preact";
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { Icon } from "../../components/Icon";
import { selectedOp } from "../../state/app";
import { hashParam } from "../../state/hash";
import { readChoices, withChoices } from "../../state/lists";
import { keptPlace } from "../../state/places";
import { dark } from "../../state/theme";
import { AXIS_HEIGHT } from "./axis";
import { findOp, isOp, itemOf, middleOf, nearest, type Spot, type StepEvents } from "./events";
import { readPalette } from "./palette";
import { Plot } from "./plot";
import { type Band, type Stack, stackOf } from "./stack";
import { type Pointed, Tip } from "./Tip";

export const ZOOM_STEP = 2;
const SCROLL_PAUSE_MS = 150;

/** "<length of the step>,<from>,<to>" in nanoseconds. The length ties the range to its step. */
const storedRange = hashParam("timeline.range");
/** "<pixels>,<key of the band at the top>", since a lane lies at another height in each step. */
const storedTop = hashParam("timeline.top");
const openChoices = hashParam("timeline.open");

interface Props {
  events: StepEvents;
  matches: boolean[] | null;
  plot: RefObject<Plot | null>;
}

/** Gives what to call on a scroll. */
function useKeptTop(scroller: RefObject<HTMLElement | null>, events: StepEvents, stack: Stack) {
  const pause = useRef(0);
  // The URL follows only once the scrolling pauses.
  const kept = keptPlace("timeline top", { place: storedTop.peek() });
  useLayoutEffect(() => {
    const [, pixels, key] = kept.place.match(/^(\d+),(.*)/s) ?? [];
    const band = stack.bands.find((each) => each.key === key);
    if (band) scroller.current?.scrollTo(0, band.y + Math.min(Number(pixels), band.height));
  }, [events]);
  return () => {
    const top = Math.round(scroller.current?.scrollTop ?? 0);
    const band = stack.bands.findLast(({ y }) => y <= top);
    kept.place = top && band ? `${top - band.y},${band.key}` : "";
    clearTimeout(pause.current);
    pause.current = setTimeout(() => {
      storedTop.value = kept.place;
    }, SCROLL_PAUSE_MS);
  };
}

export function Lanes({ events, matches, plot }: Props) {
  const scroller = useRef<HTMLDivElement>(null);
  const canvas = useRef<HTMLCanvasElement>(null);
  const [pointed, setPointed] = useState<Pointed | null>(null);
  /** Where the keys go on from. */
  const cursor = useRef<Spot | null>(null);
  const stack = useMemo(
    () => stackOf(events, readChoices(openChoices.value)),
    [events, openChoices.value],
  );
  const palette = useMemo(readPalette, [dark.value]);
  const op = selectedOp.value;
  const selected = useMemo(
    () => (op ? events.items.map((item) => isOp(item) && item.name === op) : null),
    [events, op],
  );
  const picture = { events, stack, selected, matches, palette, pointed: pointed?.spot ?? null };
  // A link that holds a position opens there, and not at its op.
  const kept = keptPlace("timeline", { shownOp: storedRange.peek() || storedTop.peek() ? op : "" });

  useLayoutEffect(() => {
    if (!canvas.current || !scroller.current) return;
    const [wall, from = Number.NaN, to = Number.NaN] = storedRange.peek().split(",").map(Number);
    const made = new Plot(
      canvas.current,
      scroller.current,
      picture,
      () => setPointed(null),
      (range) => {
        storedRange.value = range ? [events.wall_ns, ...range.map(Math.round)].join(",") : "";
      },
    );
    plot.current = made;
    if (wall === events.wall_ns && Number.isFinite(from + to)) made.showRange(from, to);
    return () => made.dispose();
  }, [events]);

  useLayoutEffect(() => {
    setPointed(null);
    cursor.current = findOp(events, stack.tracks, op);
  }, [stack]);

  const keepTop = useKeptTop(scroller, events, stack);
  useLayoutEffect(() => plot.current?.repaint(picture));

  useEffect(() => {
    if (kept.shownOp === op) return;
    const spot = findOp(events, stack.tracks, op);
    if (spot || !op) kept.shownOp = op;
    if (!spot) return;
    cursor.current = spot;
    plot.current?.show(spot, true);
  }, [stack, op]);

  function select(spot: Spot | null | undefined): void {
    if (!spot) return;
    cursor.current = spot;
    const item = itemOf(events, spot);
    if (isOp(item)) kept.shownOp = selectedOp.value = item.name;
  }

  function goTo(spot: Spot | null): void {
    if (!spot || !plot.current || !(spot.index in spot.track.row.item)) return;
    cursor.current = spot;
    plot.current.show(spot);
    setPointed({ spot, ...plot.current.pointOf(spot) });
  }

  function onKeyDown(event: KeyboardEvent): void {
    const [at, first] = [
      cursor.current,
      stack.tracks.find((track) => isOp(itemOf(events, { track, index: 0 }))) ?? stack.tracks[0],
    ];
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
      "0": () => plot.current?.showStep(),
    };
    if (!actions[event.key]) return;
    event.preventDefault();
    setPointed(null);
    actions[event.key]?.();
  }

  const spotAt = (event: MouseEvent) => plot.current?.spotAt(event.offsetX, event.offsetY);
  const names = useMemo(
    () => stack.bands.map((band) => <BandName key={band.key} band={band} />),
    [stack],
  );
  function onScroll(): void {
    keepTop();
    plot.current?.repaint();
  }

  return (
    <div class="timeline-lanes" ref={scroller} onScroll={onScroll}>
      <div class="timeline-names">
        <div class="corner" style={{ height: `${AXIS_HEIGHT}px` }} />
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

function BandName({ band: { key, name, isHeading, isOpen, height } }: { band: Band }) {
  function toggle(): void {
    openChoices.value = withChoices(openChoices.value, [key], !isOpen);
  }
  const text = <span class="clipped">{name}</span>;
  return (
    <div class={isHeading ? "heading" : "lane"} style={{ height: `${height}px` }} title={name}>
      {isOpen === undefined ? (
        <p>{text}</p>
      ) : (
        <button type="button" aria-expanded={isOpen} onClick={toggle}>
          <Icon name="chevron" turn={isOpen ? 90 : 0} />
          {text}
        </button>
      )}
    </div>
  );
}
