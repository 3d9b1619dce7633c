"""The solver's loop, with a locker that fails wherever a test says."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpufix.conflicts import LockConflict
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.model import Lock
from gpufix.project.model import Project
from gpufix.project.syntax.pip_specs import make_entry
from gpufix.solver.constraints import Constraints, Keep, Limit, Move, PreferWheel
from gpufix.solver.loop import Budget, BudgetSpent, Solver, Step, Trial
from gpufix.stack.request import StackSettings
from support.locking import resolution, target

START = Constraints(Project(), target(), StackSettings())


def keep(name):
    return Keep(make_entry(name, "==1", "a test"), reason="it is installed")


def solver(fails_with=(), total=200):
    def lock(attempt):
        if {entry.name for entry in attempt.project.constraints} & set(fails_with):
            raise LockConflict("no solution")
        return Lock(header=None)

    return Solver(Indexes(offline=True), lambda _: resolution(), lock, Budget(total))


def proposing(names, trial=None):
    return lambda _: [Step([keep(name) for name in names], trial)]


def kept(attempt):
    return {constraint.entry.name for constraint in attempt.constraints.find(Keep)}


@pytest.mark.parametrize(
    ("trial", "fails_with", "right", "locks"),
    [
        (None, "b", "abc", False),
        (Trial(), "", "abc", True),
        (Trial(), "b", "", True),
        (Trial(halves=True), "b", "ac", True),
        (Trial(is_good=lambda _: False), "", "", True),
        (Trial(stack_is_good=lambda _: False), "", "", True),
    ],
)
def test_a_trial_is_kept_only_if_it_locks_and_is_good(trial, fails_with, right, locks):
    attempt = solver(fails_with).solve(START, [proposing("abc", trial)])
    assert (kept(attempt), bool(attempt.lock)) == (set(right), locks)


def test_a_failed_trial_leaves_nothing_of_what_its_rules_added():
    trial = Trial([proposing("x")])
    attempt = solver("x").solve(START, [proposing("a", trial)])
    assert attempt.constraints.added == ()


@given(st.sets(st.sampled_from("abcdefghij")))
def test_halving_keeps_all_that_can_stay(bad):
    attempt = solver(bad).solve(START, [proposing("abcdefghij", Trial(halves=True))])
    assert kept(attempt) == set("abcdefghij") - bad


def test_a_constraint_drops_those_of_later_levels():
    limit, move = Limit("torch", "<2", reason="a"), Move("numpy", ">=2", reason="b")
    wheel = PreferWheel("scipy", reason="c")
    whole = START.add([limit]).add([move]).add([wheel])
    assert whole.added == (limit, move, wheel)
    assert whole.add([keep("a")]).added == (limit, move, keep("a"))
    assert [type(c) for c in whole.add([Limit("jax", "<1", reason="d")]).added] == [Limit, Limit]


def test_the_same_question_is_locked_once():
    one = solver("a")
    one.solve(START, [proposing("a", Trial())])
    one.solve(START, [proposing("a", Trial())])
    assert one.budget.left == 199


def endless(attempt):
    if attempt.result:
        yield Step([keep(f"p{len(attempt.constraints.added)}")])


def test_one_budget_ends_the_search():
    one = solver(total=5)
    with pytest.raises(BudgetSpent, match="trial locks"):
        one.solve(START, [endless])
    assert len(one.results) == 5


def test_a_trial_that_spends_the_budget_does_not_cost_a_lock_that_works():
    def optional(attempt):
        if attempt.lock:
            yield Step([keep("a")], Trial([endless]))

    attempt = solver(total=5).solve(START, [optional])
    assert attempt.lock and not attempt.constraints.added
