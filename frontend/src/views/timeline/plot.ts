/** The canvas with its zoom and scroll. It repaints at most once a frame, without a render. */
import { select } from "d3-selection";
import { zoom, zoomIdentity } from "d3-zoom";
import { AXIS_HEIGHT } from "./axis";
import type { Viewport } from "./coverage";
import { draw, type Picture } from "./draw";
import { endOf, middleOf, nearest, type Spot, startOf } from "./events";
import { ROW_HEIGHT } from "./stack";

/** The shortest stretch of time that can fill the canvas. */
const MIN_SPAN_NS = 100;
/** How many pixels the pointer may miss a thin event by. */
const REACH = 3;
/** A little room after the last event, as a share of the step. */
const MARGIN = 0.01;

export class Plot {
  private readonly behavior = zoom<HTMLCanvasElement, unknown>().clickDistance(4);
  private readonly observer = new ResizeObserver(() => this.resize());
  private transform = zoomIdentity;
  private size = { width: 1, height: 1 };
  private frame = 0;

  constructor(
    private readonly canvas: HTMLCanvasElement,
    private readonly scroller: HTMLElement,
    private picture: Picture,
    onMove: () => void,
    onRest: (rangeNs: [number, number] | null) => void,
  ) {
    this.behavior
      .scaleExtent([1, Math.max(1, this.spanNs / MIN_SPAN_NS)])
      .on("zoom", ({ transform, sourceEvent }) => {
        this.transform = transform;
        if (sourceEvent?.type === "mousemove") scroller.scrollTop -= sourceEvent.movementY;
        if (sourceEvent) onMove();
        this.repaint();
      })
      .on("end", () => onRest(this.showsTheStep ? null : this.range));
    select(canvas).call(this.behavior).on("dblclick.zoom", null);
    this.resize();
    this.showStep();
    this.observer.observe(scroller);
  }

  dispose(): void {
    this.observer.disconnect();
    cancelAnimationFrame(this.frame);
  }

  get view(): Viewport {
    const nsPerPixel = this.spanNs / (this.size.width * this.transform.k);
    const startNs = this.picture.events.first_ns - this.transform.x * nsPerPixel;
    return { startNs, nsPerPixel, top: this.scroller.scrollTop, ...this.size };
  }

  repaint(picture = this.picture): void {
    this.picture = picture;
    this.frame ||= requestAnimationFrame(() => {
      this.frame = 0;
      this.paint();
    });
  }

  showStep(): void {
    this.showRange(0, this.stepNs);
  }

  showRange(startNs: number, endNs: number): void {
    const { width } = this.size;
    const k = Math.max(1, this.spanNs / Math.max(MIN_SPAN_NS, endNs - startNs));
    const before = (startNs - this.picture.events.first_ns) / this.spanNs;
    const x = Math.min(0, Math.max(width - width * k, -before * width * k));
    this.behavior.transform(select(this.canvas), zoomIdentity.translate(x, 0).scale(k));
  }

  /** Around `spot` if that is in view, else around the middle. */
  zoomBy(factor: number, spot?: Spot | null): void {
    const [start, end] = this.range;
    const at = spot ? middleOf(spot) : Number.NaN;
    const pivot = at >= start && at <= end ? at : (start + end) / 2;
    const ratio = Math.max(1 / factor, MIN_SPAN_NS / (end - start));
    this.showRange(pivot - (pivot - start) * ratio, pivot + (end - pivot) * ratio);
  }

  /** By a share of what is in view. */
  panBy(share: number): void {
    const [start, end] = this.range;
    this.showRange(start + share * (end - start), end + share * (end - start));
  }

  /** Pans and scrolls until the event is in view. `close` also zooms in on one too thin to see. */
  show(spot: Spot, close = false): void {
    const { row, y } = spot.track;
    const [from, to] = [startOf(row, spot.index), endOf(row, spot.index)];
    const [start, end] = this.range;
    const isThin = close && to - from < 4 * this.view.nsPerPixel;
    const half = Math.max(MIN_SPAN_NS, isThin ? 20 * (to - from) : end - start) / 2;
    if (isThin || to <= start || from >= end)
      this.showRange(middleOf(spot) - half, middleOf(spot) + half);
    const lowest = y + 2 * ROW_HEIGHT + AXIS_HEIGHT - this.size.height;
    this.scroller.scrollTop = Math.min(y - ROW_HEIGHT, Math.max(lowest, this.scroller.scrollTop));
  }

  /** The event at a point of the canvas. */
  spotAt(x: number, y: number): Spot | null {
    const { startNs, nsPerPixel, top } = this.view;
    const down = y - AXIS_HEIGHT + top;
    const track = this.picture.stack.tracks.find(
      (track) => down >= track.y && down < track.y + ROW_HEIGHT,
    );
    return track && y > AXIS_HEIGHT
      ? nearest(track, startNs + x * nsPerPixel, REACH * nsPerPixel)
      : null;
  }

  /** The point of the canvas at the middle of an event. */
  pointOf(spot: Spot): { x: number; y: number } {
    const { startNs, nsPerPixel, top, width } = this.view;
    const x = Math.min(width, Math.max(0, (middleOf(spot) - startNs) / nsPerPixel));
    return { x, y: spot.track.y + ROW_HEIGHT / 2 - top + AXIS_HEIGHT };
  }

  private get stepNs(): number {
    return Math.max(MIN_SPAN_NS, this.picture.events.wall_ns * (1 + MARGIN));
  }

  private get spanNs(): number {
    const { first_ns, last_ns, wall_ns } = this.picture.events;
    return last_ns - first_ns + this.stepNs - wall_ns;
  }

  private get showsTheStep(): boolean {
    const [start, end] = this.range;
    return Math.abs(start) + Math.abs(end - this.stepNs) < this.view.nsPerPixel;
  }

  private get range(): [number, number] {
    const { startNs, nsPerPixel, width } = this.view;
    return [startNs, startNs + width * nsPerPixel];
  }

  private resize(): void {
    const range = this.range;
    const width = Math.max(1, this.canvas.parentElement?.clientWidth ?? 1);
    const height = Math.max(1, this.scroller.clientHeight);
    this.size = { width, height };
    Object.assign(this.canvas.style, { width: `${width}px`, height: `${height}px` });
    this.canvas.width = Math.round(width * devicePixelRatio);
    this.canvas.height = Math.round(height * devicePixelRatio);
    this.behavior.translateExtent([
      [0, -Infinity],
      [width, Infinity],
    ]);
    this.showRange(...range);
    this.paint();
  }

  private paint(): void {
    const context = this.canvas.getContext("2d");
    const ratio = this.canvas.width / this.size.width;
    context?.setTransform(ratio, 0, 0, ratio, 0, 0);
    if (context) draw(context, this.view, this.picture);
  }
}
