"""How a budget is divided."""

from dataclasses import dataclass

DEFAULT_BUDGET = 8000
LARGEST_DEFAULT_BUDGET = 32_000


@dataclass(frozen=True)
class Shares:
    """The most that each part may take. Recent turns get whatever is left."""

    total: int
    recall_limit: int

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
    def record(self) -> int:
        """For the list of a turn's steps that are left out."""
        return self.total // 32

    def window(self, taken: int) -> int:
        """Summarising starts here, early enough that trimming seldom has to shift the prefix."""
        room = self.total - taken - min(self.recall, self.total // 4)
        return max(
            room * 9 // 10, min(self.total // 4, (self.total - taken) * 3 // 4), self.total // 20
        )

    @property
    def kept(self) -> int:
        """What stays word for word after a summary."""
        return self.total * 15 // 100


def default_budget(window: int | None) -> int:
    return min(window // 2, LARGEST_DEFAULT_BUDGET) if window else DEFAULT_BUDGET
