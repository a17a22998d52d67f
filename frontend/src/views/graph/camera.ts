/** Pan and zoom. It moves the drawing itself, so that no frame waits for a render. */
import { signal } from "@preact/signals";
import { select } from "d3-selection";
import { zoom, zoomIdentity } from "d3-zoom";
import type { Point, Rect, Size } from "../../workers/protocol";

/** Below this, the small text on boxes is hard to read. */
const READABLE = 0.9;
const [MIN_SCALE, MAX_SCALE] = [0.005, 3];
const MARGIN = 20;
/** Browsers limit how often a page may change its URL. */
const REST_MS = 100;

export class Camera {
  /** The part of the scene that is in view. */
  readonly view = signal<Rect>({ x: 0, y: 0, width: 1, height: 1 });
  private size: Size = { width: 1, height: 1 };
  private transform = zoomIdentity;
  private readonly behavior = zoom<SVGSVGElement, unknown>();
  private svg: SVGSVGElement | null = null;

  /** What `kept` gives stays in view through a resize. Returns the function that lets go again. */
  attach(svg: SVGSVGElement, onRest: () => void, kept: () => Rect | undefined): () => void {
    let resting = 0;
    this.svg = svg;
    this.size = svg.getBoundingClientRect();
    this.behavior
      .scaleExtent([MIN_SCALE, MAX_SCALE])
      .clickDistance(4)

      .on("zoom", ({ transform }) => {
        clearTimeout(resting);
        resting = window.setTimeout(onRest, REST_MS);
        this.transform = transform;
        svg.firstElementChild?.setAttribute("transform", String(transform));
        const [x, y] = transform.invert([0, 0]);
        const { width, height } = this.size;
        this.view.value = { x, y, width: width / transform.k, height: height / transform.k };
      });
    select(svg).call(this.behavior).on("dblclick.zoom", null);
    const observer = new ResizeObserver(() => {
      const [before, now] = [this.size, svg.getBoundingClientRect()];
      if (!now.width || (now.width === before.width && now.height === before.height)) return;
      const rect = kept();
      const wasInView = rect && this.sees(middle(rect));
      this.size = now;
      this.pan(0, 0);
      if (wasInView) this.include(rect);
    });
    observer.observe(svg);
    return () => {
      observer.disconnect();
      clearTimeout(resting);
    };
  }

  get scale(): number {
    return this.transform.k;
  }

  /** By pixels of the screen. */
  pan(x: number, y: number): void {
    this.set(this.transform.x + x, this.transform.y + y, this.scale);
  }

  zoomBy(factor: number): void {
    this.centre(middle(this.view.peek()), this.scale * factor);
  }

  centre({ x, y }: Point, scale = this.scale): void {
    const k = Math.min(MAX_SCALE, Math.max(MIN_SCALE, scale));
    this.set(this.size.width / 2 - x * k, this.size.height / 2 - y * k, k);
  }

  fit(scene: Size): void {
    this.centre(middle({ x: 0, y: 0, ...scene }), Math.min(1, this.fittingScale(scene)));
  }

  /** The whole scene if that can be read, else its start. */
  home(scene: Size, start: Rect): void {
    if (this.fittingScale(scene) >= READABLE) {
      this.fit(scene);
      return;
    }
    const fitsAcross = scene.width * READABLE <= this.size.width - 2 * MARGIN;
    const x = fitsAcross ? scene.width / 2 : middle(start).x;
    this.set(this.size.width / 2 - x * READABLE, MARGIN, READABLE);
    this.include(start);
  }

  /** Pans as little as it takes. Of what is too large to fit, the top centre comes into view. */
  include(rect: Rect): void {
    const view = this.view.peek();
    const margin = MARGIN / this.scale;
    const width = Math.min(rect.width, view.width - 2 * margin);
    const height = Math.min(rect.height, view.height - 2 * margin);
    const left = rect.x + (rect.width - width) / 2;
    const move = (start: number, length: number, from: number, span: number) =>
      Math.max(0, from + margin - start) + Math.min(0, from + span - margin - start - length);
    this.pan(
      move(left, width, view.x, view.width) * this.scale,
      move(rect.y, height, view.y, view.height) * this.scale,
    );
  }

  /** Goes to a rectangle, unless it can be read where it is. */
  show(rect: Rect): void {
    if (!this.sees(middle(rect)) || this.scale < READABLE)
      this.centre(middle(rect), Math.max(this.scale, READABLE));
    this.include(rect);
  }

  private sees({ x, y }: Point): boolean {
    const view = this.view.peek();
    return x > view.x && x < view.x + view.width && y > view.y && y < view.y + view.height;
  }

  private fittingScale({ width, height }: Size): number {
    const room = (length: number) => Math.max(1, length - 2 * MARGIN);
    return Math.min(room(this.size.width) / width, room(this.size.height) / height);
  }

  private set(x: number, y: number, k: number): void {
    if (this.svg) this.behavior.transform(select(this.svg), zoomIdentity.translate(x, y).scale(k));
  }
}

export function middle({ x, y, width, height }: Rect): Point {
  return { x: x + width / 2, y: y + height / 2 };
}
