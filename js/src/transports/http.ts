import type { Transport } from "../connection";
import { inAddress } from "./address";
import type { Frame } from "./messages";

const TOKEN = "nbtasks-token";
// A phone that changes its network can leave a request hanging for minutes.
const LONGEST_POST = 15_000;

/** Moves the token from the address to this tab's storage. A cookie would reach other ports. */
function takeToken(): string | null {
  const url = new URL(location.href);
  const given = url.searchParams.get("token");
  url.searchParams.delete("token");
  history.replaceState(null, "", url);
  try {
    if (given) sessionStorage.setItem(TOKEN, given);
    return sessionStorage.getItem(TOKEN);
  } catch {
    return given;
  }
}

/** Polls the route beside the page, wherever the app is mounted. One that takes answers is posted to. */
export function httpTransport(frame: Frame, takesAnswers: boolean): Transport {
  const token = takesAnswers ? takeToken() : new URLSearchParams(location.search).get("token");
  const headers: HeadersInit = token ? { Authorization: `Bearer ${token}` } : {};
  const route = `${location.origin}${location.pathname.replace(/\/$/, "")}/api/panel`;
  const inFlight = new Set<string>();

  return {
    ...inAddress,
    kind: "server",
    frame,
    syncEvery: 400,
    async send(request, connection) {
      if (inFlight.has(request.rid)) return;
      inFlight.add(request.rid);
      try {
        const body = JSON.stringify(request);
        const response = await (takesAnswers
          ? fetch(route, {
              method: "POST",
              headers,
              body,
              referrerPolicy: "same-origin",
              signal: AbortSignal.timeout(LONGEST_POST),
            })
          : fetch(`${route}?${new URLSearchParams({ q: body })}`, { headers, cache: "no-store" }));
        if (!response.ok) throw new Error(response.statusText);
        connection.receive(await response.json());
      } catch {
        connection.failed(request.rid);
      } finally {
        inFlight.delete(request.rid);
      }
    },
  };
}
