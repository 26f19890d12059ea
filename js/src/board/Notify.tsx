/** A browser notification for each new request, once the person has turned that on. */
import { useEffect, useRef, useState } from "preact/hooks";
import { useConnection } from "../hooks";
import { Icon } from "../parts/Icon";
import { NEEDS } from "./NeedsYou";
import type { BoardFrame, Need } from "./protocol";
import { useSteering } from "./steering";

const KEY = "nbtasks-notify";
const BLOCKED = "Notifications are blocked for this site. Allow them in the browser's settings.";

/** Storage is refused in a sandboxed frame, and `Notification` is missing on some phones. */
export function wantsNotifications(): boolean {
  try {
    return Notification.permission === "granted" && localStorage.getItem(KEY) === "on";
  } catch {
    return false;
  }
}

function notify(needs: Need[], label: string) {
  const [first] = needs;
  if (!first) return;
  // No subject or text, which a locked screen would show unmasked.
  const what = `${NEEDS[first.kind].title}${first.task ? ` for task ${first.task.id}` : ""}`;
  const body = needs.length > 1 ? `${what}, and ${needs.length - 1} more` : what;
  try {
    // The tag makes one of what several panels raise.
    const shown = new Notification("An agent needs you", { body, tag: `${label} ${first.id}` });
    shown.onclick = () => window.focus();
  } catch {
    // Android shows them only through a service worker.
  }
}

export function NotifyButton({ frame }: { frame: BoardFrame }) {
  const { transport } = useConnection();
  const { tell } = useSteering();
  const [isOn, setOn] = useState(wantsNotifications);
  const seen = useRef(new Set(frame.needs.map(({ id }) => id)));
  useEffect(() => {
    const fresh = frame.needs.filter(({ id, kind }) => kind !== "edit" && !seen.current.has(id));
    for (const { id } of fresh) seen.current.add(id);
    if (wantsNotifications()) notify(fresh, frame.label);
  }, [frame]);
  if (transport.kind === "report" || !isSecureContext || !("Notification" in window)) return null;

  async function toggle() {
    const wanted = !isOn && (await Notification.requestPermission()) === "granted";
    if (!isOn && !wanted) return tell(BLOCKED);
    localStorage.setItem(KEY, wanted ? "on" : "off");
    setOn(wanted);
  }

  const label = "Notify me in this browser when an agent needs me";
  return (
    <button
      type="button"
      class="nbt-icon-button nbt-bell"
      aria-label={label}
      title={label}
      aria-pressed={isOn}
      onClick={toggle}
    >
      <Icon name="bell" />
    </button>
  );
}
