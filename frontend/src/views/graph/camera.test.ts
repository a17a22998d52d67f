import assert from "node:assert/strict";
import { test } from "node:test";
import type { Rect } from "../../workers/protocol";
import { Camera, middle } from "./camera";

const SCREEN = { width: 800, height: 600 };

/** On as much of an SVG element as d3-zoom touches. */
function attached(): Camera {
  const nothing = () => {};
  Object.assign(globalThis, {
    window: { setTimeout: nothing },
    SVGElement: class {},
    ResizeObserver: class {
      observe = nothing;
    },
  });
  Object.defineProperty(globalThis, "navigator", { value: {}, configurable: true });
  const svg = {
    clientWidth: SCREEN.width,
    clientHeight: SCREEN.height,
    style: { setProperty: nothing },
    getBoundingClientRect: () => SCREEN,
    addEventListener: nothing,
    removeEventListener: nothing,
  };
  const camera = new Camera();
  camera.attach(svg as unknown as SVGSVGElement, nothing, () => undefined);
  camera.centre({ x: 400, y: 300 }, 1);
  return camera;
}

function sees({ view: { value: view } }: Camera, { x, y, width, height }: Rect): boolean {
  return (
    x >= view.x &&
    y >= view.y &&
    x + width <= view.x + view.width &&
    y + height <= view.y + view.height
  );
}

test("fit shows all of a large scene, and does not blow up a small one", () => {
  const camera = attached();
  camera.fit({ width: 300, height: 9000 });
  assert.ok(sees(camera, { x: 0, y: 0, width: 300, height: 9000 }));
  camera.fit({ width: 30, height: 30 });
  assert.equal(camera.scale, 1);
});

test("a scene too large to read opens on its start", () => {
  const [camera, start] = [attached(), { x: 4000, y: 0, width: 200, height: 40 }];
  camera.home({ width: 5000, height: 9000 }, start);
  assert.ok(camera.scale >= 0.9 && sees(camera, start));
});

test("zooming keeps the middle, and has limits", () => {
  const camera = attached();
  camera.zoomBy(1000);
  assert.equal(camera.scale, 3);
  assert.deepEqual(Object.values(middle(camera.view.value)).map(Math.round), [400, 300]);
});

test("include pans no further than it must", () => {
  const camera = attached();
  camera.include({ x: 100, y: 100, width: 50, height: 50 });
  assert.deepEqual(camera.view.value, { x: 0, y: 0, ...SCREEN });
  camera.include({ x: 100, y: 700, width: 50, height: 50 });
  assert.deepEqual(camera.view.value, { x: 0, y: 170, ...SCREEN });
});

test("show zooms in on what cannot be read", () => {
  const [camera, far] = [attached(), { x: 3000, y: 7000, width: 200, height: 40 }];
  camera.fit({ width: 5000, height: 9000 });
  camera.show(far);
  assert.ok(camera.scale >= 0.9 && sees(camera, far));
});
