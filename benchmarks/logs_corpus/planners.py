"""Task tool calls and their results."""

from __future__ import annotations

from .values import (
    STATUSES,
    TODO_REPLY,
    Call,
    Client,
    Source,
    Totals,
    rejected,
)


class TaskPlanner:
    """Plans with TaskCreate, TaskUpdate and TaskList."""

    def __init__(self, rng: Source, client: Client):
        self.rng, self.client = rng, client
        self.items: dict[str, dict] = {}
        self.last_id = 0

    def step(self) -> list[Call]:
        rng = self.rng
        unfinished = [key for key, task in self.items.items() if task["status"] != "completed"]
        if not unfinished:
            return [self.create() for _ in range(rng.randint(3, 8))]
        first, last = unfinished[0], unfinished[-1]
        move = rng.pick({"advance": 84, "block": 5, "list": 4, "delete": 3, "miss": 2, "bad": 2})
        if move == "block" and first != last and first not in self.items[last]["blockedBy"]:
            return [self.block(last, first)]
        if move == "list":
            return [self.listing()]
        if move == "delete":
            return [self.set_status(last, "deleted")]
        if move == "miss":
            return [self.update_missing()]
        if move == "bad":
            reason = "InputValidationError: TaskUpdate failed due to an invalid `status`"
            return [rejected("TaskUpdate", {"taskId": first, "status": "done"}, reason)]
        return [self.set_status(first, STATUSES[STATUSES.index(self.items[first]["status"]) + 1])]

    def create(self) -> Call:
        self.last_id += 1
        key, subject = str(self.last_id), self.rng.title()
        self.items[key] = {"id": key, "subject": subject, "status": "pending", "blockedBy": []}
        tool_input = {
            "subject": subject,
            "description": self.rng.prose(160, 0.6),
            "activeForm": f"Working on: {subject}",
        }
        task = {"id": key, "subject": subject}
        if self.client.modern:
            task["description"] = tool_input["description"]
        reply = f"Task #{key} created successfully: {subject}"
        return Call("TaskCreate", tool_input, reply, {"task": task})

    def set_status(self, key: str, status: str) -> Call:
        change = {"from": self.items[key]["status"], "to": status}
        self.items[key]["status"] = status
        if status == "deleted":
            del self.items[key]
        changed = "deleted" if status == "deleted" else "status"
        detail = {
            "success": True,
            "taskId": key,
            "updatedFields": [changed],
            "statusChange": change,
        }
        reply = f"Updated task #{key} {changed}"
        return Call("TaskUpdate", {"taskId": key, "status": status}, reply, detail)

    def block(self, key: str, blocker: str) -> Call:
        self.items[key]["blockedBy"].append(blocker)
        detail = {"success": True, "taskId": key, "updatedFields": ["blockedBy"]}
        reply = f"Updated task #{key} blockedBy"
        return Call("TaskUpdate", {"taskId": key, "addBlockedBy": [blocker]}, reply, detail)

    def update_missing(self) -> Call:
        key = str(self.last_id + 50)
        detail = {"success": False, "taskId": key, "updatedFields": [], "error": "Task not found"}
        return Call("TaskUpdate", {"taskId": key, "status": "completed"}, "Task not found", detail)

    def listing(self) -> Call:
        done = {key for key, task in self.items.items() if task["status"] == "completed"}
        tasks, lines = [], []
        for task in self.items.values():
            waiting = [key for key in task["blockedBy"] if key in self.items and key not in done]
            note = f" [blocked by #{', #'.join(waiting)}]" if waiting else ""
            tasks.append(task | {"blockedBy": waiting})
            lines.append("#{id} [{status}] {subject}".format(**task) + note)
        return Call("TaskList", {}, "\n".join(lines), {"tasks": tasks})

    def tally(self, totals: Totals) -> None:
        totals.tasks.update(task["status"] for task in self.items.values())
        totals.counts["tasks_created"] += self.last_id
        totals.counts["sessions_with_tasks"] += self.last_id > 0


class TodoPlanner:
    """Plans with TodoWrite, which resends the whole list each time."""

    def __init__(self, rng: Source):
        self.rng = rng
        self.items: list[dict] = []

    def step(self) -> list[Call]:
        old = self.items
        if all(todo["status"] == "completed" for todo in old):
            old = []  # the client forgets a finished list
            titles = [self.rng.title() for _ in range(self.rng.randint(3, 8))]
            new = [
                {"content": title, "status": "pending", "activeForm": f"Working on: {title}"}
                for title in titles
            ]
        else:
            new = [dict(todo) for todo in old]
            todo = next(todo for todo in new if todo["status"] != "completed")
            todo["status"] = STATUSES[STATUSES.index(todo["status"]) + 1]
        self.items = new
        return [Call("TodoWrite", {"todos": new}, TODO_REPLY, {"oldTodos": old, "newTodos": new})]

    def tally(self, totals: Totals) -> None:
        totals.todos.update(todo["status"] for todo in self.items)
        totals.counts["sessions_with_todos"] += bool(self.items)
