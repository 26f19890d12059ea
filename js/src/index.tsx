import { render } from "preact";
import { wantsNotifications } from "./board/Notify";
import { Connection, type Transport } from "./connection";
import { Panel } from "./Panel";
import { httpTransport } from "./transports/http";
import { reportTransport } from "./transports/report";
import { type Model, widgetTransport } from "./transports/widget";

function mount(host: HTMLElement, transport: Transport, snapshot?: string): () => void {
  const connection = new Connection(transport);
  // A server pushes nothing, so a hidden page must go on asking if it is to notify.
  const isListening = () => transport.kind === "server" && wantsNotifications();
  const isShown = () => !document.hidden && host.offsetParent !== null;
  const close = connection.open(() => isShown() || isListening());
  render(<Panel connection={connection} snapshot={snapshot} />, host);
  return () => {
    close();
    render(null, host);
  };
}

// A report or a dashboard inlines this module beside its data.
const data = document.getElementById("nbtasks-data");
const host = document.getElementById("nbtasks-page");
if (data && host) {
  const { frame, report, takesAnswers } = JSON.parse(data.textContent);
  mount(host, report ? reportTransport(frame, report) : httpTransport(frame, takesAnswers));
}

export default {
  render: ({ model, el }: { model: Model; el: HTMLElement }) =>
    mount(el, widgetTransport(model, el), model.get("_snapshot_class")),
};
