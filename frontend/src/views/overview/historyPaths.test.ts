import assert from "node:assert/strict";
import { test } from "node:test";
import { bands, pointAt, spikes, stairs, timeScale } from "./historyPaths";

const STEP = [1, 2, 4, 8, 9];

test("a missing value leaves a gap, and a value above the scale is cut", () => {
  assert.equal(stairs(STEP, [5, null, 10, 30], 20), "M1 75H2M4 50H8V0H9");
});

test("only a point with a slower step has a spike", () => {
  assert.equal(spikes(STEP, [5, null, 5, 5], [5, 20, 10, 5], 20), "M6 75V50");
});

test("marked points in a row are one band", () => {
  assert.equal(bands(STEP, [true, true, false, true]), "M1 0H4V100H1zM8 0H9V100H8z");
});

test("profiled steps set the scale only if there are no others", () => {
  assert.equal(timeScale([900, 5, 7], [true, false, false]), 7);
  assert.equal(timeScale([900, 5], [true, true]), 900);
});

test("a place belongs to the point that holds its step", () => {
  assert.deepEqual(
    [0, 1.5, 7.9, 8, 12].map((place) => pointAt(STEP, place)),
    [0, 0, 2, 3, 3],
  );
});
