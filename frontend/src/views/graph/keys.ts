/** The keys of an ARIA tree, and some for the camera. */
import type { Camera } from "./camera";
import type { PlacedBox, Scene } from "./scene";

export const ZOOM_STEP = 1.3;
const PAN_STEP = 80;
const PANS: Record<string, [number, number]> = {
  ArrowUp: [0, PAN_STEP],
  ArrowDown: [0, -PAN_STEP],
  ArrowLeft: [PAN_STEP, 0],
  ArrowRight: [-PAN_STEP, 0],
};

export interface Tree {
  scene: Scene;
  camera: Camera;
  active: PlacedBox;
  goTo(placed: PlacedBox | null | undefined): void;
  toggle(placed: PlacedBox): void;
  press(placed: PlacedBox): void;
}

export function handleKey(event: KeyboardEvent, tree: Tree): void {
  const { scene, camera, active, goTo, toggle, press } = tree;
  const next = (step: number) => goTo(scene.boxes[scene.boxes.indexOf(active) + step]);
  const actions: Record<string, () => void> = {
    ArrowDown: () => next(1),
    ArrowUp: () => next(-1),
    ArrowRight: () => (active.open ? next(1) : toggle(active)),
    ArrowLeft: () => (active.open ? toggle(active) : goTo(active.parent)),
    Home: () => goTo(scene.boxes[0]),
    End: () => goTo(scene.boxes.at(-1)),
    Enter: () => press(active),
    " ": () => press(active),
    "+": () => camera.zoomBy(ZOOM_STEP),
    "=": () => camera.zoomBy(ZOOM_STEP),
    "-": () => camera.zoomBy(1 / ZOOM_STEP),
    "0": () => camera.fit(scene),
  };
  const pan = event.shiftKey && PANS[event.key];
  const action = pan ? () => camera.pan(...pan) : actions[event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
}
