import assert from "node:assert/strict";
import { test } from "node:test";
import { parseMib } from "./size";

test("sizes are read as people write them", () => {
  const sizes = { "16": 16384, " 24 GB": 24576, "80gib": 81920, "0,5": 512, ".5 G": 512 };
  const small = { "512 MiB": 512, "15,360 MiB": 15360, "0,125": 128, "1 TB": 2 ** 20 };
  for (const [text, mib] of Object.entries({ ...sizes, ...small }))
    assert.equal(parseMib(text), mib, text);
});

test("what is no size is null", () => {
  for (const text of ["", "0", "-4", "lots", "16 KB", "1.2.3", "1e99", "999999 TB"])
    assert.equal(parseMib(text), null, text);
});
