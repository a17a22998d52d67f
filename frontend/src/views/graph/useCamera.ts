/** Decides where the camera goes when the drawing changes. */
import type { Signal } from "@preact/signals";
import type { RefObject } from "preact";
import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import type { Point } from "../../workers/protocol";
import { Camera, middle } from "./camera";
import { faceRect, type PlacedBox, type Scene } from "./scene";
import type { Drawing } from "./useGraph";

const anchor = (placed: PlacedBox) => middle(faceRect(placed));

function nearest(boxes: PlacedBox[], to: Point): PlacedBox | undefined {
  const distance = (placed: PlacedBox) => {
    const { x, y } = anchor(placed);
    return Math.hypot(x - to.x, y - to.y);
  };
  return boxes.reduce<PlacedBox | undefined>(
    (best, placed) => (best && distance(best) <= distance(placed) ? best : placed),
    undefined,
  );
}

/** A position is told by the nearest box, so that it means nothing in another model. */
function position(camera: Camera, scene: Scene): string {
  const centre = middle(camera.view.peek());
  const placed = nearest(scene.boxes, centre);
  if (!placed) return "";
  const { x, y } = anchor(placed);
  const offset = [centre.x - x, centre.y - y].map(Math.round);
  return [camera.scale.toPrecision(3), ...offset, placed.box.id].join(",");
}

function restore(camera: Camera, scene: Scene, text: string): boolean {
  const parts = text.split(",");
  const [scale = NaN, right = NaN, down = NaN] = parts.slice(0, 3).map(Number);
  const placed = scene.byId.get(parts.slice(3).join(","));
  if (!placed || !Number.isFinite(scale + right + down)) return false;
  camera.centre({ x: anchor(placed).x + right, y: anchor(placed).y + down }, scale);
  return true;
}

function home(camera: Camera, scene: Scene): void {
  // The model matters more than the inputs and the loss beside it.
  const start = scene.boxes.find((placed) => placed.open) ?? scene.boxes[0];
  if (start) camera.home(scene, faceRect(start));
}

/** `kept` stays in view when the canvas shrinks, as it does when the op panel opens. */
export function useCamera(
  svg: RefObject<SVGSVGElement | null>,
  drawing: Drawing,
  kept: PlacedBox | undefined,
  stored?: Signal<string>,
): Camera {
  const camera = useMemo(() => new Camera(), []);
  /** The position in each part of the step that was on view. */
  const left = useMemo(() => new Map<string, string>(), []);
  const shown = useRef<Drawing | null>(null);
  const latest = useRef(kept);
  latest.current = kept;

  useLayoutEffect(() => {
    if (!svg.current) return;
    const onRest = () => {
      if (stored && shown.current) stored.value = position(camera, shown.current.scene);
    };
    return camera.attach(svg.current, onRest, () => latest.current && faceRect(latest.current));
  }, []);

  useLayoutEffect(() => {
    const { scene, focus } = drawing;
    const before = shown.current;
    shown.current = drawing;
    const focused = scene.byId.get(focus?.id ?? "");
    const { scope } = drawing.data;
    if (!before) {
      if (!restore(camera, scene, stored?.peek() ?? "")) home(camera, scene);
    } else if (focus?.action === "home") {
      home(camera, scene);
    } else if (before.data.scope !== scope) {
      left.set(before.data.scope, position(camera, before.scene));
      if (!restore(camera, scene, left.get(scope) ?? "")) home(camera, scene);
    } else {
      const lasting = before.scene.boxes.filter((placed) => scene.byId.has(placed.box.id));
      const old =
        before.scene.byId.get(focus?.id ?? "") ?? nearest(lasting, middle(camera.view.peek()));
      const now = old && scene.byId.get(old.box.id);
      if (!old || !now) home(camera, scene);
      else {
        const [from, to] = [anchor(old), anchor(now)];
        camera.pan((from.x - to.x) * camera.scale, (from.y - to.y) * camera.scale);
      }
    }
    if (focused && focus?.action === "show") camera.show(faceRect(focused));
    else if (focused) camera.include(focused);
  }, [drawing]);

  return camera;
}
