import assert from "node:assert/strict";
import { test } from "node:test";
import { coverageOf } from "./coverage";

const view = { startNs: 0, nsPerPixel: 1000, top: 0, width: 10, height: 1 };

function row(start_ns: number[], duration_ns: number[]) {
  return { start_ns, duration_ns, item: start_ns.map(() => 0), step: [] };
}

const percents = (shares: Float32Array) => [...shares].map((share) => Math.round(100 * share));

test("a lane that is 3% busy covers 3% of each pixel", () => {
  const starts = Array.from({ length: 200 }, (_, index) => 100 * index - 5000);
  const { share } = coverageOf(row(starts, Array(200).fill(3)), view, () => true);
  assert.deepEqual(percents(share), Array(10).fill(3));
});

test("an event is split between its pixels, and a wide one is left to be drawn as a bar", () => {
  const { share, event } = coverageOf(row([750, 3000, 9000], [1000, 5000, 0]), view, () => true);
  assert.deepEqual(percents(share), [25, 75, 0, 0, 0, 0, 0, 0, 0, 0]);
  assert.deepEqual([...event], [0, 0, -1, -1, -1, -1, -1, -1, -1, 2]);
});

test("a pixel takes its colour from a lit event, or else from its longest", () => {
  const events = row([0, 100, 900], [50, 700, 10]);
  assert.equal(coverageOf(events, view, () => false).event[0], 1);
  assert.equal(coverageOf(events, view, (index) => index === 2).event[0], 2);
});
