"""The tasks, by name."""

from uvlp.tasks.nlvr2 import Nlvr2
from uvlp.tasks.refcoco import Refcoco
from uvlp.tasks.retrieval import Retrieval
from uvlp.tasks.snli_ve import VisualEntailment
from uvlp.tasks.task import Task
from uvlp.tasks.vqa import Vqa

TASKS: dict[str, type[Task]] = {
    task.name: task for task in (Vqa, Nlvr2, VisualEntailment, Retrieval, Refcoco)
}
