"""How a budget is divided."""

from dataclasses import dataclass

DEFAULT_BUDGET = 8000
LARGEST_DEFAULT_BUDGET = 32_000


@dataclass(frozen=True)
class Shares:
    """The most that each part may take. Recent turns get whatever is left."""

    total: int
    recall_limit: int
    has_tools: bool = False

    @property
    def tool_loop(self) -> int:
        """What a turn's first request leaves free, since the later ones may only add to it."""
        return self.total // 4 if self.has_tools else 0

    @property
    def summary(self) -> int:
        return self.total * 15 // 100

    @property
    def facts(self) -> int:
        return self.total // 10

    @property
    def recall(self) -> int:
        return min(self.recall_limit, self.total * 3 // 4)

    @property
    def old_tool_result(self) -> int:
        return self.total // 8

    def window(self, taken: int) -> int:
        """Summarising starts here, early enough that trimming seldom has to shift the prefix."""
        room = self.total - self.tool_loop - taken - min(self.recall, self.total // 4)
        return max(room * 9 // 10, self.total // 4)

    @property
    def kept(self) -> int:
        """What stays word for word after a summary."""
        return self.total * 15 // 100


def default_budget(window: int | None) -> int:
    return min(window // 2, LARGEST_DEFAULT_BUDGET) if window else DEFAULT_BUDGET
