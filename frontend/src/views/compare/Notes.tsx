import { Icon } from "../../components/Icon";
import { Fix } from "../../components/Notice";
import type { Note } from "./types";

/** Every message is in sight. Only its advice is folded away. */
export function Notes({ notes }: { notes: Note[] }) {
  if (notes.length === 0) return null;
  return (
    <ul class="compare-notes" aria-label="Notes">
      {notes.map(({ message, fix, severity }) => (
        <li key={message}>
          <span role="img" aria-label={severity}>
            <Icon name={severity} />
          </span>
          {fix ? (
            <details>
              <summary>
                {message} <span class="link">What to do</span>
              </summary>
              <Fix text={fix} />
            </details>
          ) : (
            <p>{message}</p>
          )}
        </li>
      ))}
    </ul>
  );
}
