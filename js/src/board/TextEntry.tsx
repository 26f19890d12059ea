import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { Icon, IconButton, type IconName } from "../parts/Icon";

// In an input method, Enter chooses a word.
const isEnter = (event: KeyboardEvent) => event.key === "Enter" && !event.isComposing;

interface AddProps {
  icon: IconName;
  label: string;
  hint?: string;
  /** Resolves to something false if the text was refused. */
  onAdd(text: string): Promise<unknown>;
}

/** A box that is ready for the next line at once, and gives back a line that was refused. */
export function AddBox({ icon, label, hint = label, onAdd }: AddProps) {
  async function onKeyDown(event: KeyboardEvent) {
    const box = event.currentTarget as HTMLInputElement;
    const text = box.value;
    if (!isEnter(event) || !text.trim()) return;
    box.value = "";
    if (!(await onAdd(text))) box.value ||= text;
  }
  return (
    <label class="nbt-add">
      <Icon name={icon} />
      <input type="text" aria-label={label} placeholder={hint} dir="auto" onKeyDown={onKeyDown} />
    </label>
  );
}

interface EditorProps {
  label: string;
  initial: string;
  multiline?: boolean;
  onSave(text: string): Promise<unknown>;
  onClose(): void;
}

/** Edits in place. It stays open until the change is accepted, so that no text is lost. */
export function Editor({ label, initial, multiline, onSave, onClose }: EditorProps) {
  const box = useRef<HTMLTextAreaElement>(null);
  const [original] = useState(initial);
  useLayoutEffect(() => {
    if (!box.current) return;
    box.current.value = original;
    box.current.focus();
  }, [original]);

  async function save() {
    const text = box.current?.value ?? original;
    if (text === original || (await onSave(text))) onClose();
  }

  function onKeyDown(event: KeyboardEvent) {
    if (event.key === "Escape" && !event.isComposing) onClose();
    else if (isEnter(event) && !(multiline && event.shiftKey)) save();
    else return;
    event.preventDefault();
  }

  return (
    <span class="nbt-editor">
      <textarea ref={box} aria-label={label} rows={multiline ? 4 : 1} onKeyDown={onKeyDown} />
      <IconButton icon="check" label="Save" onClick={save} />
      <IconButton icon="close" label="Cancel" onClick={onClose} />
    </span>
  );
}
