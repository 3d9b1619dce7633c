"""Under a date, a git line without a commit gets the last commit of that day."""

import os
import subprocess

import pytest

from gpufix.project.files import read_project
from gpufix.solver.pip.commits import date_repositories


@pytest.mark.parametrize(("ending", "wanted"), [("", "of master"), ("@main", "of main")])
def test_the_commit_is_of_the_branch_that_the_line_names(tmp_path, ending, wanted):
    def git(*words, day="2020-01-01"):
        dated = os.environ | {"GIT_COMMITTER_DATE": f"{day}T12:00:00Z"}
        command = ["git", "-C", tmp_path, "-c", "user.name=a", "-c", "user.email=a@b", *words]
        return subprocess.check_output(command, env=dated, text=True).strip()

    git("init", "-q", "-b", "main")
    git("commit", "--allow-empty", "-m", "of main")
    git("checkout", "-q", "-b", "master")
    git("commit", "--allow-empty", "-m", "of master", day="2020-02-01")
    git("commit", "--allow-empty", "-m", "too late", day="2021-01-01")
    project = read_project([], [f"lib @ git+{tmp_path.as_uri()}{ending}"])
    (entry,) = date_repositories(project, "2020-06-01")[0].entries
    assert git("log", "-1", "--format=%s", entry.text.rpartition("@")[2]) == wanted
