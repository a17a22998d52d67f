import assert from "node:assert/strict";
import { test } from "node:test";
import { logScale } from "./scale";

test("an axis holds all values, with room at both ends", () => {
  const scale = logScale([3, 40, 5000]);
  assert.deepEqual(scale.ticks, [10, 100, 1000, 10000]);
  assert.ok(scale.at(3) > 5 && scale.at(5000) < 95);
});

test("a short axis has ticks between the powers of ten", () => {
  assert.deepEqual(logScale([150, 900]).ticks, [200, 500, 1000]);
});

test("an outlier far below does not squeeze the rest", () => {
  const scale = logScale([1e-9, 5e6]);
  assert.ok(scale.ticks.length <= 8);
  assert.equal(scale.at(1e-9), 0);
});

test("no values still give an axis", () => {
  assert.ok(logScale([0, Number.NaN]).ticks.length >= 2);
});
