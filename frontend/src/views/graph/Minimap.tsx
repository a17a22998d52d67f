import { useMemo } from "preact/hooks";
import type { Camera } from "./camera";
import type { PlacedBox, Scene } from "./scene";
import type { Paint } from "./types";

const [MAX_WIDTH, MAX_HEIGHT, MIN_SIDE] = [130, 170, 36];

interface Props {
  scene: Scene;
  camera: Camera;
  paints: Map<PlacedBox, Paint | null>;
}

/** The whole scene in small, while some of it is out of view. Press or drag to go there. */
export function Minimap({ scene, camera, paints }: Props) {
  const shapes = useMemo(
    () =>
      scene.boxes.map((placed) => {
        const { x, y, width, height } = placed;
        const paint = placed.open ? null : paints.get(placed);
        const style = paint
          ? { fill: paint.color, fillOpacity: 0.3 + 0.7 * (paint.strength ?? 1) }
          : {};
        return (
          <rect
            key={placed.box.id}
            class={placed.open ? "open" : ""}
            style={style}
            {...{ x, y, width, height }}
          />
        );
      }),
    [scene, paints],
  );
  const view = camera.view.value;
  const [left, top] = [Math.max(0, view.x), Math.max(0, view.y)];
  const right = Math.min(scene.width, view.x + view.width);
  const bottom = Math.min(scene.height, view.y + view.height);
  if (!left && !top && right === scene.width && bottom === scene.height) return null;

  // A deep model is a thread, so the map is stretched to a size that can be seen and hit.
  const scale = Math.min(MAX_WIDTH / scene.width, MAX_HEIGHT / scene.height);
  const go = (event: PointerEvent) => {
    if (!event.buttons) return;
    const map = event.currentTarget as SVGSVGElement;
    map.setPointerCapture(event.pointerId);
    const box = map.getBoundingClientRect();
    const share = (offset: number, length: number) => Math.min(1, Math.max(0, offset / length));
    camera.centre({
      x: share(event.clientX - box.left, box.width) * scene.width,
      y: share(event.clientY - box.top, box.height) * scene.height,
    });
  };
  return (
    <div class="graph-minimap">
      <svg
        role="img"
        aria-label="Minimap"
        width={Math.max(MIN_SIDE, scene.width * scale)}
        height={Math.max(MIN_SIDE, scene.height * scale)}
        viewBox={`0 0 ${scene.width} ${scene.height}`}
        preserveAspectRatio="none"
        onPointerDown={go}
        onPointerMove={go}
      >
        <g>{shapes}</g>
        <rect
          class="view"
          x={left}
          y={top}
          width={Math.max(0, right - left)}
          height={Math.max(0, bottom - top)}
        />
      </svg>
    </div>
  );
}
