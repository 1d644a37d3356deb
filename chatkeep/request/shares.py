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

    def window(self, taken: int, quoted: int) -> int:
        """Summarising starts here, so that it usually comes before the request is full.

        `taken` is what the prompt, the tools and the notes take, and `quoted` what excerpts do.
        """
        room = self.total - taken
        usual = (room - min(self.recall, self.total // 4)) * 9 // 10
        beside_excerpts = max(room - self.total // 5 - quoted, self.kept * 2)
        least = max(min(self.total // 4, room * 3 // 4), self.total // 20)
        return max(min(usual, beside_excerpts), least)

    @property
    def kept(self) -> int:
        """What stays word for word after a summary."""
        return self.total * 15 // 100


def default_budget(window: int | None) -> int:
    return min(window // 2, LARGEST_DEFAULT_BUDGET) if window else DEFAULT_BUDGET
