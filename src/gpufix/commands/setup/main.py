"""Resolves a repository, installs the lock, and mends both until the scripts' imports run.

A cure is never installed as it is. It goes into a new lock, and the environment follows that, so
the lock that is written is the one that was checked.
"""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from gpufix.catalog.learnt import remember_limits
from gpufix.catalog.providers import is_standard
from gpufix.commands.apply.main import ApplyResult, Sequel, apply, plan_sequel
from gpufix.commands.apply.request import ApplyRequest
from gpufix.commands.common.plan import GO_AHEAD
from gpufix.commands.common.recovery import Program, User
from gpufix.commands.resolve.request import ResolveRequest
from gpufix.commands.resolve.screened import add_screened
from gpufix.commands.setup.drafts import Drafts
from gpufix.commands.setup.mending import DateTooEarly, Mender
from gpufix.commands.setup.obstacles import Obstacles
from gpufix.commands.setup.own import build_extensions, list_extensions, list_own_packages
from gpufix.commands.setup.proof import Proof
from gpufix.commands.setup.request import SetupArguments, choose_place, read_setup_request
from gpufix.commands.setup.result import SetupResult, Status
from gpufix.commands.setup.verdicts import Verdicts, foresee
from gpufix.doctor.examination import diagnose
from gpufix.environment.layout import read_environment
from gpufix.environment.model import Environment
from gpufix.errors import BuildFailed, InputError
from gpufix.findings import Finding
from gpufix.install.build_tools import BuildNeedsMore
from gpufix.paths import use_cache
from gpufix.plan.destination import Destination
from gpufix.plan.model import Installation
from gpufix.stack.model import Resolution
from gpufix.system.trees import replace_file
from gpufix.transactions.added import Added, LockChange, read_added, record_added
from gpufix.transactions.transaction import Transaction

log = logging.getLogger(__name__)

Review = Callable[[SetupResult], None]


@use_cache()
def set_up_unasked(arguments: SetupArguments) -> SetupResult:
    return set_up(arguments, Program(), lambda _: None, may_offer=False)


def set_up(
    arguments: SetupArguments, user: User, review: Review, *, may_offer: bool
) -> SetupResult:
    """`review` is given the plan before the user is asked. If `may_offer`, they really are asked,
    so that their yes also moves pins."""
    request = read_setup_request(arguments)
    try:
        return _Run(arguments, request, user, review).carry_out(may_offer)
    except DateTooEarly as found:
        log.info(
            "The code is newer than its history made it seem. Nothing is kept; starting again."
        )
        request = replace(
            request, date=found.date, arguments=replace(request.arguments, upgrade=True)
        )
        return _Run(arguments, request, user, review).carry_out(may_offer)


class _AskedOnce:
    """The user, whose yes to the plan also holds when a failed build has changed it."""

    def __init__(self, user: User) -> None:
        self.user, self.has_agreed = user, False
        self.accepts_loss, self.show_progress = user.accepts_loss, user.show_progress

    def agrees(self, question: str) -> bool:
        answer = self.has_agreed or self.user.agrees(question)
        self.has_agreed = self.has_agreed or (answer and question == GO_AHEAD)
        return answer

    def accepts_breaks(self) -> bool | None:
        answer = self.user.accepts_breaks()
        self.has_agreed = bool(answer)
        return answer


class _Run:
    _drafts: Drafts
    _mender: Mender
    _place: Destination
    _extensions: dict[str, set[Path]]

    def __init__(
        self, given: SetupArguments, request: ResolveRequest, user: User, review: Review
    ) -> None:
        assert request.repository
        self._given, self._request, self._repository = given, request, request.repository
        self._asked, self._review, self._obstacles = _AskedOnce(user), review, Obstacles(request)
        self._served = [s for s in self._repository.scripts if self._obstacles.can_start(s)]
        self._proof = Proof(request, self._served, self._repository.code)
        self._old_lock: tuple[Path, bytes | None] | None = None

    def carry_out(self, may_offer: bool) -> SetupResult:
        request, main = self._request, [script for script in self._served if script.is_main]
        if self._is_hopeless():
            return self._refuse_all()
        own = list_own_packages(self._repository, request.project, main)
        with self._asked.show_progress():
            self._drafts = drafts = Drafts(request, own, may_propose=may_offer)
        self._extensions = list_extensions(
            request.home, main, drafts.resolution.target.python or ""
        )
        if drafts.resolution.status == "impossible":
            return self._describe("refused")
        if drafts.current.lock is None:
            problem = "setup needs a whole lock, which takes the network and a lock's file name"
            raise InputError(problem, remedy="Leave out --offline, or name a lock with -o.")
        self._place = choose_place(request, drafts.lock)
        ask = self._asked.user.agrees if may_offer else None
        self._mender = Mender(request, drafts, self._proof, self._served, ask)
        try:
            applied = self._install()
        except BaseException:
            self._restore_lock()
            raise
        if applied.status == "refused" or applied.status == "declined":
            return self._describe(applied.status, applied)
        return (
            self._describe("planned", applied) if self._given.dry_run else self._conclude(applied)
        )

    def _is_hopeless(self) -> bool:
        """Whether no script that needs an environment can start in any."""
        needy = (s for s in self._served if not all(is_standard(one.top) for one in s.imports))
        return len(self._served) < len(self._repository.scripts) and not any(needy)

    def _refuse_all(self) -> SetupResult:
        scripts = self._repository.scripts
        first = self._obstacles.find_certain(next(s for s in scripts if s not in self._served))
        assert first
        summary = f"No script can start. {first.reason}"
        findings = (Finding(cause=first.cause, summary=summary, fix=first.fix),)
        resolution = Resolution(status="impossible", target=self._request.target, findings=findings)
        entries = foresee(scripts, self._obstacles, summary)
        return SetupResult(status="refused", resolution=resolution, entries=entries)

    def _install(self) -> ApplyResult:
        options, sequel = self._given.plan_options, Sequel(self._check, self._record)
        while True:
            try:
                result = apply(
                    self._make_request(), options, self._asked, self._show, sequel=sequel
                )
            except BuildFailed as failure:
                self._mender.mend_build(failure, self._place.prefix)
                continue
            except BuildNeedsMore as failure:
                self._mender.add_needs(failure)
                continue
            if result.status != "unchanged" or options.dry_run:
                return result
            if options.check and self._mender.mend_imports(self._open()):
                continue
            if self._extensions and not self._asked.has_agreed:
                self._review(self._describe("planned", result))
                if not self._asked.agrees(GO_AHEAD):
                    return replace(result, status="declined")
            self._drafts.current.write()
            return result

    def _open(self) -> Environment:
        place = self._place
        env = place.env if place.kind == "system" else read_environment(place.prefix)
        assert env
        return env

    def _make_request(self) -> ApplyRequest:
        drafts, indexes, sources = (
            self._drafts,
            self._request.indexes,
            self._request.settings.sources,
        )
        file, target, logins = (
            drafts.current.output,
            drafts.resolution.target,
            indexes.logins.list_indexes(),
        )
        assert file
        return ApplyRequest(file, drafts.lock, self._place, target, indexes, sources, logins)

    def _show(self, planned: ApplyResult) -> None:
        if planned.status == "planned" and not self._asked.has_agreed:
            self._review(self._describe("planned", planned))

    def _check(self, env: Environment) -> Installation | None:
        """Inside the transaction."""
        before = self._drafts.lock
        is_new = self._drafts.add_unnamed() or self._mender.mend_imports(env)
        return plan_sequel(self._make_request(), env, before) if is_new else None

    def _record(self, env: Environment, transaction: Transaction) -> None:
        path = self._make_request().file
        old = path.read_bytes() if path.is_file() else None
        self._old_lock = path, old
        self._drafts.current.write()
        if old is not None:
            record_added(env, Added(read_added(env).pins, LockChange.of(path, old)), transaction)

    def _restore_lock(self) -> None:
        with suppress(OSError):
            if self._old_lock and (old := self._old_lock[1]) is not None:
                replace_file(self._old_lock[0], old)
            elif self._old_lock:
                self._old_lock[0].unlink()

    def _conclude(self, applied: ApplyResult) -> SetupResult:
        env, drafts, mender = self._open(), self._drafts, self._mender
        build_extensions(self._extensions, env, drafts, applied.plan.stack)
        result = self._describe("incomplete", applied)
        if self._given.no_check:
            return result
        remember_limits(limit for cure in mender.cures for limit in cure.limits)
        verdicts = Verdicts(
            self._repository,
            self._obstacles,
            self._proof,
            drafts.unbuilt,
            mender.proposal,
            drafts.record.own,
        )
        entries = tuple(map(verdicts.judge, self._repository.scripts))
        errors = tuple(self._examine(env))
        works = entries and not errors and all(entry.works for entry in entries if entry.main)
        findings = (*errors, *verdicts.list_warnings(), *result.findings)
        status: Status = "working" if works else "incomplete"
        return replace(result, status=status, entries=entries, findings=findings)

    def _examine(self, env: Environment) -> Iterator[Finding]:
        """doctor's errors. For a mismatch of versions, the imports have been the better judge."""
        found = diagnose(env, self._drafts.resolution.target, environ=os.environ)
        return (finding for finding in found.errors if finding.cause != "package-mismatch")

    def _describe(self, status: Status, applied: ApplyResult | None = None) -> SetupResult:
        drafts, project = self._drafts, self._request.project
        answer = drafts.current.result
        why = "It was not checked." if applied else "No environment fits: see the findings."
        return SetupResult(
            status=status,
            resolution=add_screened(answer.resolution, answer.screening),
            entries=foresee(self._repository.scripts, self._obstacles, why),
            findings=tuple(drafts.list_warnings()),
            evidence=tuple(e for e in (*project.entries, *project.constraints) if e.origin.is_weak),
            builds=(*drafts.own, *self._extensions),
            destination=self._place if applied else None,
            lock=drafts.current.output,
            installation=applied,
        )
