"""A2A's operations, as the SDK's routes call them. A request that waits takes no thread."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from typing import NoReturn, TypeVar

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler, validate_request_params
from a2a.utils import errors
from a2a.utils.task import HistoryLengthConfig, validate_history_length

from amp_cli.a2a.tasks import Caller, TaskChat, Tasks
from amp_cli.errors import AmpError, StorageError, TooLarge

T = TypeVar("T")


class TaskHandler(RequestHandler):
    """Each call's context has the `Caller` as its `auth`. Use it only from the event loop."""

    def __init__(self, tasks: Tasks, note: Callable[[str], None]) -> None:
        self._tasks = tasks
        self._note = note
        self._changed = asyncio.Event()
        self._is_stopping = False

    def wake(self, *, to_stop: bool = False) -> None:
        """Have each waiting request look at its task again, or give up."""
        self._is_stopping |= to_stop
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()

    @validate_request_params
    async def on_message_send(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> types.Task:
        at_once = params.configuration.return_immediately
        length = _history_length(params.configuration, default=1 if at_once else None)
        chat = await self._send(params, context)
        while chat.is_working and not at_once:
            chat = await self._next(chat, context)
        return await self._run(lambda: self._tasks.task(chat, length))

    @validate_request_params
    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        # Given the history, some clients show the agent's last reply as if it were the new one.
        length = _history_length(params.configuration, default=1)
        chat = await self._send(params, context)
        yield await self._run(lambda: self._tasks.task(chat, length))
        async for event in self._updates(chat, context, lambda chat: chat.is_working):
            yield event

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        chat = await self._run(lambda: self._tasks.find(_caller(context), params.id))
        if not chat.goes_on:
            raise errors.UnsupportedOperationError("The task has ended")
        yield await self._run(lambda: self._tasks.task(chat, None))
        async for event in self._updates(chat, context, lambda chat: chat.goes_on):
            yield event

    @validate_request_params
    async def on_get_task(
        self, params: types.GetTaskRequest, context: ServerCallContext
    ) -> types.Task:
        tasks, length = self._tasks, _history_length(params)
        return await self._run(lambda: tasks.task(tasks.find(_caller(context), params.id), length))

    @validate_request_params
    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: ServerCallContext
    ) -> types.ListTasksResponse:
        validate_history_length(params)
        return await self._run(lambda: self._tasks.page(_caller(context), params))

    @validate_request_params
    async def on_cancel_task(
        self, params: types.CancelTaskRequest, context: ServerCallContext
    ) -> types.Task:
        tasks = self._tasks
        return await self._run(lambda: tasks.task(tasks.cancel(_caller(context), params.id), 0))

    async def on_get_extended_agent_card(self, params: object, context: object) -> NoReturn:
        raise errors.UnsupportedOperationError("This agent has no extended card")

    async def _no_push(self, params: object, context: object) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def _send(self, params: types.SendMessageRequest, context: ServerCallContext) -> TaskChat:
        return await self._run(lambda: self._tasks.send(_caller(context), params.message))

    async def _updates(
        self, chat: TaskChat, context: ServerCallContext, follows: Callable[[TaskChat], bool]
    ) -> AsyncGenerator[Event]:
        while follows(chat):
            before, chat = chat, await self._next(chat, context)
            for moment in chat.moments_since(before):
                task = await self._run(lambda: self._tasks.task(moment, 0))  # noqa: B023
                for artifact in task.artifacts:
                    yield types.TaskArtifactUpdateEvent(
                        task_id=task.id,
                        context_id=task.context_id,
                        artifact=artifact,
                        last_chunk=True,
                    )
                yield types.TaskStatusUpdateEvent(
                    task_id=task.id, context_id=task.context_id, status=task.status
                )

    async def _next(self, chat: TaskChat, context: ServerCallContext) -> TaskChat:
        """Return a task once it has changed."""
        caller, known = _caller(context), chat.channel
        while not self._is_stopping:
            changed = self._changed  # taken first, so that no change can slip in between
            now = await self._run(lambda: self._tasks.find(caller, known.id))
            if (now.channel.turn_count, now.channel.status) != (known.turn_count, known.status):
                return now
            await changed.wait()
        raise errors.InternalError(
            f"The agent is stopping. Task {known.id} goes on when it is back"
        )

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.to_thread(work)
        except TooLarge as error:
            raise errors.InvalidParamsError(error.message) from error
        except StorageError as error:  # its words name the owner's files
            self._note(f"{error.message} {error.hint}")
            raise errors.InternalError("The agent's owner has the details") from error
        except AmpError as error:
            raise errors.UnsupportedOperationError(error.message) from error


def _caller(context: ServerCallContext) -> Caller:
    caller: Caller = context.state["auth"]
    return caller


def _history_length(wanted: HistoryLengthConfig, default: int | None = None) -> int | None:
    validate_history_length(wanted)
    return wanted.history_length if wanted.HasField("history_length") else default
