import type { ComponentChildren } from "preact";
import { useConnection } from "../hooks";

export function Banner(props: { tone: "paused" | "failed"; children: ComponentChildren }) {
  return (
    <div class="nbt-banner" data-state={props.tone} role="alert">
      {props.children}
    </div>
  );
}

export function Disconnected({ children }: { children?: ComponentChildren }) {
  const { lost, transport } = useConnection();
  if (!lost) return null;
  return (
    <Banner tone="paused">
      <strong>Disconnected.</strong> This is the last state seen.{" "}
      {transport.kind === "server"
        ? "This page catches up once it can reach nbtasks serve. If you restart that and it prints a new address, open it."
        : "Run this cell again to reconnect."}
      {children}
    </Banner>
  );
}

export function Empty({ title, children }: { title: string; children?: ComponentChildren }) {
  return (
    <div class="nbt-empty">
      <strong>{title}</strong>
      <span>{children}</span>
    </div>
  );
}
