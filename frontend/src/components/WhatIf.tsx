/** What the step would take if a part of it, an op type or a layer were faster. */
import { useState } from "preact/hooks";
import { type Remote, useSnapshotData } from "../api/hooks";
import { opened } from "../state/app";
import { link } from "./link";

export interface Subject {
  kind: "parts" | "types" | "layers";
  name: string;
}

export interface Prediction {
  step_us: number;
  predicted_us: number;
  sentence: string;
}

/** `factor` multiplies the subject's time. Nothing is replayed without a subject. */
export function usePrediction(subject: Subject | null, factor: string): Remote<Prediction> {
  const route = subject && !opened.value?.why_no_replay ? "what_if" : null;
  return useSnapshotData<Prediction>(route, { ...subject, factor, step: null });
}

/** The sentence, or why there is none. */
export function Answer({ remote }: { remote: Remote<Prediction> }) {
  const text = remote.loading ? "Replaying the step…" : (remote.error ?? remote.data?.sentence);
  return (
    <span role="status" aria-busy={remote.loading}>
      {opened.value?.why_no_replay ?? text}
    </span>
  );
}

/** A replay takes time, so it waits for a click. */
export function TwiceAsFast({ subject, question }: { subject: Subject; question: string }) {
  const [asked, setAsked] = useState<string | null>(null);
  const isAsked = asked === subject.name;
  const remote = usePrediction(isAsked ? subject : null, "0.5");
  return isAsked ? <Answer remote={remote} /> : link(question, () => setAsked(subject.name));
}
