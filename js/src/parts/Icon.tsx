const PATHS = {
  list: "M2.5 4h11M2.5 8h11M2.5 12h11",
  board: "M3 3v10M8 3v6M13 3v8",
  timeline: "M2.5 4h5M5.5 8h6M9.5 12h4",
  results: "M2.5 3h11v10h-11ZM2.5 6.5h11M6.5 3v10",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9ZM10.5 10.5l3 3",
  add: "M8 3v10M3 8h10",
  close: "M4 4l8 8M12 4l-8 8",
  check: "M3 8.5l3.5 3.5L13 4.5",
  play: "M5 3v10l8-5Z",
  pause: "M5.5 3.5v9M10.5 3.5v9",
  stop: "M4 4h8v8H4Z",
  retry: "M3 8a5 5 0 1 0 1.7-3.75L3 5.8M3 2.8v3h3",
  edit: "M3 13l.6-3L11 2.6 13.4 5 6 12.4Z",
  trash: "M2.5 4.5h11M6 4.5v-2h4v2M4 4.5l.6 9h6.8l.6-9",
  up: "M8 13.5V6M4.5 9L8 5.5 11.5 9M3.5 2.5h9",
  left: "M10 3.5L5.5 8l4.5 4.5",
  right: "M6 3.5L10.5 8 6 12.5",
  down: "M4.5 6.5L8 10l3.5-3.5",
  grip: "M6 4v.01M6 8v.01M6 12v.01M10 4v.01M10 8v.01M10 12v.01",
  bell: "M3 11.5h10l-1.25-2V6.25a3.75 3.75 0 0 0-7.5 0V9.5ZM6.75 13.75h2.5",
  note: "M2.5 3h11v8h-6l-3 2.5V11h-2Z",
  result: "M3.5 3v5.5h9M9.5 5.5l3 3-3 3",
  lock: "M3.5 7.5h9v6h-9ZM5.5 7.5V5a2.5 2.5 0 0 1 5 0v2.5",
  job: "M3 4.5L6.5 8 3 11.5M8.5 12H13",
  flag: "M3.5 14V2.5h9l-2 3.25 2 3.25h-9",
  question: "M5.5 5.5a2.5 2.5 0 1 1 3.8 2.1C8.5 8.1 8 8.6 8 9.7M8 12.7v.01",
  shield: "M8 2l5 1.8V8c0 3-2.2 5-5 6-2.8-1-5-3-5-6V3.8Z",
  eye: "M1.5 8S4 3.5 8 3.5 14.5 8 14.5 8 12 12.5 8 12.5 1.5 8 1.5 8ZM8 6.3a1.7 1.7 0 1 0 0 3.4 1.7 1.7 0 0 0 0-3.4Z",
  dollar:
    "M8 1.8v12.4M11 5c-.4-1-1.5-1.5-3-1.5S5.2 4.3 5.2 5.6C5.2 8.7 11 7.2 11 10.4c0 1.3-1.3 2.1-3 2.1S5.2 12 4.8 10.8",
  activity: "M1.5 8h3l2-5 3 10 2-5h3",
  keys: "M1.5 4h13v8h-13ZM5.5 9.5h5M4.5 6.7v.01M8 6.7v.01M11.5 6.7v.01",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg class="nbt-icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}

interface ButtonProps {
  icon: IconName;
  label: string;
  /** The tooltip, where the label is too long for one. */
  title?: string;
  disabled?: boolean;
  tabIndex?: number;
  onClick(): void;
}

export function IconButton({ icon, label, title = label, disabled, ...rest }: ButtonProps) {
  return (
    <button
      type="button"
      class="nbt-icon-button"
      aria-label={label}
      title={title}
      // Not `disabled`, which would drop the focus of the button that was just pressed.
      aria-disabled={disabled}
      tabIndex={rest.tabIndex}
      onClick={() => disabled || rest.onClick()}
    >
      <Icon name={icon} />
    </button>
  );
}
