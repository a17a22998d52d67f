import assert from "node:assert/strict";
import { test } from "node:test";
import { cellsOf, fullScale, ranksPerCell } from "./cells";

const row = (us: (number | null)[], usual_us = 10) => ({ label: "", help: "", usual_us, us });

test("one rank of a thousand keeps its whole excess, wherever it is", () => {
  for (const late of [0, 7, 8, 666, 999]) {
    const us = Array.from({ length: 1000 }, (_, place) => (place === late ? 90 : 10 + (place % 2)));
    const cells = cellsOf(row(us), ranksPerCell(1000, 130));
    assert.equal(cells.length, 125);
    const hot = cells.filter(({ excess }) => (excess ?? 0) > 1);
    assert.deepEqual(
      hot.map(({ shown, excess }) => [shown, excess]),
      [[late, 80]],
    );
  }
});

test("a rank far below the usual time stands out too, and an unknown time never does", () => {
  const cells = cellsOf(row([null, 11, 2, null, null]), 4);
  assert.deepEqual(cells, [
    { first: 0, last: 3, shown: 2, excess: -8 },
    { first: 4, last: 4, shown: 4, excess: null },
  ]);
});

test("noise does not fill the scale", () => {
  assert.equal(fullScale([cellsOf(row([10, 11]), 1)], 1000), 100);
  assert.equal(fullScale([cellsOf(row([10, 510]), 1)], 1000), 500);
});
