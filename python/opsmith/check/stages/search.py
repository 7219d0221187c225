"""The search stage: the values stage's search, for longer."""

from opsmith.check.context.subject import Subject
from opsmith.check.diagnoses.exploring import Exploration

_BUDGETS = 4


def run(subject: Subject) -> str:
    exploration: Exploration = subject.exploration
    exploration.search_on(_BUDGETS)
    exploration.note_limits()
    return f"in all, {exploration.summary()}"
