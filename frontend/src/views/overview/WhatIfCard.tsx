import { useSnapshotData } from "../../api/hooks";
import { Card } from "../../components/Card";
import { Select } from "../../components/Select";
import { Answer, type Prediction, type Subject, usePrediction } from "../../components/WhatIf";
import { formatTime } from "../../format";
import { opened } from "../../state/app";
import { hashParam } from "../../state/hash";
import type { WhatIfChoices } from "./types";

const kind = hashParam("whatif.kind", "parts");
const name = hashParam("whatif.name");
const factor = hashParam("whatif.factor", "0.5");

const KINDS = [
  { value: "parts", label: "the part of the step" },
  { value: "types", label: "the op type" },
  { value: "layers", label: "the layer" },
];
const FACTORS = [
  { value: "0.8", label: "took 20% less time" },
  { value: "0.5", label: "were twice as fast" },
  { value: "0.25", label: "were 4 times as fast" },
  { value: "0", label: "took no time at all" },
  { value: "2", label: "took twice as long" },
];

export function WhatIfCard() {
  const whyNot = opened.value?.why_no_replay;
  return (
    <Card title="What if" class="what-if">
      {whyNot ? <p class="muted">{whyNot}</p> : <Question />}
    </Card>
  );
}

function Question() {
  const choices = useSnapshotData<WhatIfChoices>("what_if_choices", {
    kind: kind.value,
    step: null,
  });
  const subject = name.value ? { kind: kind.value as Subject["kind"], name: name.value } : null;
  const prediction = usePrediction(subject, factor.value);
  const options = ((!choices.loading && choices.data) || []).map(({ name, label, us }) => ({
    value: name,
    label: `${label} (${formatTime(us)})`,
  }));
  const none = choices.loading || options.length > 0 ? "Choose one…" : "The log names none";
  return (
    <>
      <div class="question" aria-busy={choices.loading}>
        <Select
          label="What to change"
          hasHiddenLabel
          value={kind.value}
          options={KINDS}
          onChange={(chosen) => {
            name.value = "";
            kind.value = chosen;
          }}
        />
        <Select
          label="Which one"
          hasHiddenLabel
          value={name.value}
          options={[{ value: "", label: none }, ...options]}
          onChange={(chosen) => {
            name.value = chosen;
          }}
        />
        <Select
          label="By how much"
          hasHiddenLabel
          value={factor.value}
          options={FACTORS}
          onChange={(chosen) => {
            factor.value = chosen;
          }}
        />
      </div>
      {subject && (
        <div class="answer">
          <Answer remote={prediction} />
          {prediction.data && !prediction.loading && <Bars {...prediction.data} />}
        </div>
      )}
    </>
  );
}

function Bars({ step_us, predicted_us }: Prediction) {
  const bar = (label: string, us: number, color: string) => (
    <>
      <span class="muted">{label}</span>
      <i style={{ width: `${(100 * us) / Math.max(step_us, predicted_us)}%`, background: color }} />
      <span class="amount">{formatTime(us)}</span>
    </>
  );
  return (
    <div class="bars">
      {bar("Now", step_us, "var(--border-strong)")}
      {bar("Then", predicted_us, "var(--accent)")}
    </div>
  );
}
