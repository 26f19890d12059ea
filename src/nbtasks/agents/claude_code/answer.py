"""What a hook says to the client. It never grants a permission."""

import json
from typing import NamedTuple


class Answer(NamedTuple):
    # For the model to read.
    context: str = ""
    # Why the tool may not run, or at a `Stop` why the turn goes on.
    block_reason: str = ""
    # Why the turn ends here.
    stop_reason: str = ""
    # What must happen outside the transaction before the board can answer.
    checks_due: tuple[str, ...] = ()
    needs_meter: bool = False

    def as_json(self, event: str) -> str | None:
        reply: dict[str, object] = {}
        if self.stop_reason:
            reply = {"continue": False, "stopReason": self.stop_reason}
        if self.block_reason and event == "Stop":
            reply |= {"decision": "block", "reason": self.block_reason}
        elif self.block_reason:
            refusal = {"permissionDecision": "deny", "permissionDecisionReason": self.block_reason}
            reply["hookSpecificOutput"] = {"hookEventName": event, **refusal}
        elif self.context:
            reply["hookSpecificOutput"] = {
                "hookEventName": event,
                "additionalContext": self.context,
            }
        return json.dumps(reply) if reply else None
