"""Every test made in one labelling loop, and the risk that each spent.

A user who labels more rows and tries again takes another chance of a false certificate. So each look is tested at only
a share of the stated risk. The shares of all looks add up to 1, however many follow, and by the union bound the chance
that any of them issues a false certificate is at most the stated risk.

Certificates against labels and against the teacher say different things, so each kind has its own sequence of looks.
"""

from dataclasses import dataclass

from stillroom.trust.certificate import Against

FIRST_SHARE = 0.6  # Most loops end at their first look, so it gets the most.


@dataclass(frozen=True, kw_only=True)
class Look:
    against: Against
    risk: float
    """The chance of a false certificate that this look took, over all the policies that it tested."""
    rows: int
    """The number of audit rows."""
    test: str
    """A digest of all that the test depended on. To repeat the same test takes no new chance."""


@dataclass(frozen=True)
class Ledger:
    looks: tuple[Look, ...] = ()

    def number(self, against: Against, test: str | None = None) -> int:
        """Give the place of the look that made `test`, from 1. For a new test, that is the next place."""
        made = [look.test for look in self.looks if look.against == against]
        return 1 + (made.index(test) if test in made else len(made))

    def risk(self, against: Against, confidence: float, test: str | None = None) -> float:
        """Give the risk that `test` may take, if the whole loop is to hold at `confidence`."""
        return (1 - confidence) * share(self.number(against, test))

    def recorded(self, *looks: Look) -> "Ledger":
        """Give this ledger with those of `looks` that it lacks."""
        return Ledger(tuple(dict.fromkeys([*self.looks, *looks])))


def share(number: int) -> float:
    """Give the share of the risk for the look at place `number`: 0.6, 0.2, 0.067, 0.033, and so on.

    The terms `1 / (n (n − 1))` from n = 2 add up to 1. They fall so slowly that a late look can still pass.
    """
    return FIRST_SHARE if number == 1 else (1 - FIRST_SHARE) / (number * (number - 1))
