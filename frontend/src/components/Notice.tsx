import "./notice.css";
import type { ComponentChildren } from "preact";
import { link } from "./link";
import { Path } from "./Names";

/** Advice in which lines indented by four spaces are code. */
export function Fix({ text }: { text: string }) {
  const blocks = text.split(/((?:^ {4}.*(?:\n+|$))+)/m);
  return (
    <>
      {blocks.map((block, index) =>
        index % 2 === 1 ? (
          <pre key={index}>{block.replace(/^ {4}/gm, "").trimEnd()}</pre>
        ) : (
          block.trim() && <p key={index}>{block.trim()}</p>
        ),
      )}
    </>
  );
}

interface NoticeProps {
  title: string;
  fix?: string;
  children?: ComponentChildren;
}

/** Stands where data would be, and says why there is none. */
export function Notice({ title, fix, children }: NoticeProps) {
  return (
    <div class="notice" role="status">
      <h2>{title}</h2>
      {children && <div>{children}</div>}
      {fix && <Fix text={fix} />}
    </div>
  );
}

/** Says why what is selected has no row, and offers to bring it back. */
export function Hidden(props: { name: string; reason: string; onShow: () => void }) {
  return (
    <p class="hidden-note">
      <Path name={props.name} />
      <span>
        {props.reason}. {link("Show it", props.onShow)}
      </span>
    </p>
  );
}

const LOG_A_STEP = `Record a few steps with their graph and timing:
    model.fit(x, y, callbacks=[tb_opgraph.Callback("logs/fit")])
or, in your own loop:
    for x, y in tb_opgraph.record(dataset, "logs/loop"):
        train_step(x, y)`;

/** For a snapshot that lacks something which a capture would have logged. */
export function NotLogged({ title, children }: Omit<NoticeProps, "fix">) {
  return (
    <Notice title={title} fix={LOG_A_STEP}>
      {children}
    </Notice>
  );
}

export function NoTiming() {
  return <NotLogged title="No timing">No profile was logged with this snapshot.</NotLogged>;
}

export function NoOps() {
  return (
    <NotLogged title="No ops">This snapshot holds neither an op graph nor a profile.</NotLogged>
  );
}
