import type { Measure } from "../../api/measures";
import type { OpSummary } from "../../api/types";
import type { Layer } from "./tree";

export interface Layers {
  columns: Measure[];
  /** Those that were chosen. */
  keys: string[];
  /** What the rows have values for: those, and the phases without a column as one. */
  shown: Measure[];
  /** Why columns of the model summary are empty. */
  lacking: { message: string; fix: string } | null;
  /** The keys that say what `model.summary()` does. */
  model_summary: string[];
  whole: Layer;
  layers: Layer[];
}

export interface Variable {
  name: string;
  status: "updated" | "no_gradient" | "state";
  op: string | null;
  /** Its status, in words. */
  role: string;
  shape: (number | null)[] | null;
}

export interface Contents {
  name: string;
  op_count: number;
  unlisted_count: number;
  pairs: { forward: OpSummary; backward: OpSummary[] }[];
  unpaired: OpSummary[];
  variables: Variable[];
  variable_count: number;
}
