"""The report's protocol, which learns from the test folds. Its results are always labelled."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

from ascgpu.systems.base import Details, Task


@dataclass(frozen=True)
class OptimisticTask(Task):
    """Only a system that declares itself optimistic is given one."""

    test: Task | None = None  # the fold's test clips
    fold_details: tuple[Details, ...] = ()  # for the final model, what each fold found

    @staticmethod
    def of(
        task: Task, test: Task | None = None, fold_details: tuple[Details, ...] = ()
    ) -> "OptimisticTask":
        return OptimisticTask(**vars(honest(task)), test=test, fold_details=fold_details)

    def throughout(self, change: Callable[[Task], Task]) -> Task:
        test = self.test and change(self.test)
        return OptimisticTask.of(change(honest(self)), test, self.fold_details)


def honest(task: Task) -> Task:
    """The training clips alone."""
    return Task(**{field.name: getattr(task, field.name) for field in fields(Task)})


def for_member(task: Task, name: str) -> Task:
    """With what each fold found for this member of a model, in place of the whole model."""
    if not isinstance(task, OptimisticTask):
        return task
    details = tuple(fold.get("members", {}).get(name, {}) for fold in task.fold_details)
    return replace(task, fold_details=details)
