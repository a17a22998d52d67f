import assert from "node:assert/strict";
import { test } from "node:test";
import type { Phase } from "../../api/types";
import { phaseStretches, pointNear, roundUpBytes } from "./curve";

test("the scale ends at a round size just above the peak", () => {
  const mib = 2 ** 20;
  assert.deepEqual(
    [16, 16.1, 21, 24.5].map((size) => roundUpBytes(size * mib) / mib),
    [16, 20, 24, 32],
  );
});

test("the pointer finds a spike beside it, and else the point that it is over", () => {
  const [xs, totals] = [
    [0, 40, 40.1, 100],
    [1, 9, 2, 2],
  ];
  assert.equal(pointNear(xs, totals, 40.4, 0.5), 1);
  assert.equal(pointNear(xs, totals, 70, 0.5), 2);
});

test("a pass that other ops keep interrupting is one stretch", () => {
  const xs = [0, 10];
  const phases: (Phase | null)[] = [null, "forward"];
  for (let x = 50; x < 100; x++) {
    xs.push(x, x + 0.8);
    phases.push("backward", "optimizer");
  }
  assert.deepEqual(phaseStretches(xs, phases), [
    { phase: "forward", from: 10, to: 50 },
    { phase: "backward", from: 50, to: 100 },
  ]);
});
