import { type Camera, middle } from "./camera";
import { BOX_HEIGHT, faceRect, type Scene } from "./scene";

/** Names the open groups in the middle of the view whose headings are above it, and leads there. */
export function Crumbs({ scene, camera }: { scene: Scene; camera: Camera }) {
  const view = camera.view.value;
  const centre = middle(view);
  const around = scene.boxes.filter(
    ({ open, x, y, width, height }) =>
      open &&
      x < centre.x &&
      centre.x < x + width &&
      y + BOX_HEIGHT < view.y &&
      centre.y < y + height,
  );
  if (around.length === 0) return null;
  return (
    <nav class="graph-crumbs" aria-label="Groups in view">
      {around.slice(-4).map((placed) => (
        <button
          key={placed.box.id}
          type="button"
          class="clipped"
          onClick={() => camera.include(faceRect(placed))}
        >
          {placed.face.title}
        </button>
      ))}
    </nav>
  );
}
