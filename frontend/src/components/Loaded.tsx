import type { ComponentChildren } from "preact";
import type { Progress } from "../api/client";
import type { Remote } from "../api/useData";
import { link } from "./link";

export function Loading({ progress }: { progress?: Progress }) {
  const stage = progress?.stage ?? "Loading";
  const value = progress?.fraction ? { value: progress.fraction } : {};
  return (
    <div class="loading" role="status">
      <span>{stage}…</span>
      <progress key={!progress?.fraction} aria-label={stage} {...value} />
    </div>
  );
}

export function Failure({ message, retry }: { message: string; retry?: () => void }) {
  return (
    <p class="failure" role="alert">
      {message} {retry && link("Try again", retry)}
    </p>
  );
}

interface Props<T> {
  remote: Remote<T>;
  children: (data: T) => ComponentChildren;
}

/** The data, or else the progress or the reason why there is none. */
export function Loaded<T>({ remote, children }: Props<T>) {
  if (remote.error !== undefined) return <Failure message={remote.error} retry={remote.retry} />;
  if (remote.data === undefined) return <Loading progress={remote.progress} />;
  return <>{children(remote.data)}</>;
}
